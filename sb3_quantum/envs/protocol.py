"""The thesis's protocol for one game, on top of SB3's ``AtariWrapper``."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, SupportsFloat

import gymnasium as gym
import numpy as np
from ale_py.env import AtariEnv
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import unwrap_wrapper
from stable_baselines3.common.monitor import Monitor

from sb3_quantum import checks
from sb3_quantum.limits import MAX_NOOPS

FRAMES_PER_STEP = 4
FRAME_STACK = 4
SCREEN_SIZE = 84
PADDLE_GAMES = ("pong", "breakout")
PADDLE_ACTIONS = ("NOOP", "RIGHT", "LEFT")
BALL_ROW = 101  # the byte of Breakout's RAM that is 0 until the ball is served
# The most steps of FIRE for one ball. The threaded emulators use them all, so this must be below the shortest life, 23 steps.
SERVE_ATTEMPTS = 16
ROUND_OVER = "round_over"  # the key in a step's info
BOOKKEEPING = (Monitor, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)  # wrappers that change nothing

Step = tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]  # as Gymnasium's `step` returns it


@dataclass
class Rules:
    """The protocol's options; the defaults are the thesis's.

    :param reward_scale: a factor on the rewards that the learner sees. Logged scores stay raw.
    :param noop_max: start each game with a random number of no-op frames, up to this.
    :param sticky_actions: the probability that a frame repeats the previous action.
    :param clip_reward: learn from the rewards' signs, before ``reward_scale``.
    :param life_penalty: subtracted from the learner's reward for a lost life, before ``reward_scale``.
    :param full_action_space: play with all 18 actions of the joystick, in any game.
    :raises ValueError: if a value is not valid.
    """

    reward_scale: float = 1.0
    noop_max: int = 0
    sticky_actions: float = 0.0
    clip_reward: bool = False
    life_penalty: float = 0.0
    full_action_space: bool = False

    def __post_init__(self) -> None:
        self.reward_scale = checks.number("reward_scale", self.reward_scale, positive=True)
        self.noop_max = checks.integer("noop_max", self.noop_max, minimum=0, maximum=MAX_NOOPS)
        self.sticky_actions = checks.number("sticky_actions", self.sticky_actions, maximum=1)
        self.life_penalty = checks.number("life_penalty", self.life_penalty)
        checks.flag("clip_reward", self.clip_reward)
        checks.flag("full_action_space", self.full_action_space)

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> "Rules":
        """The rules with these options. An unknown option raises a ``ValueError`` that suggests a known one."""
        known = asdict(cls())
        for key in options:
            if key not in known:
                raise ValueError(f"The Atari protocol has no option {key!r}. {checks.suggest(key, known)}")
        return cls(**options)

    def has_three_actions(self, game: str) -> bool:
        """Whether the agent has only NOOP, RIGHT and LEFT in ``game``, which is a ROM's name such as ``"pong"``."""
        return game in PADDLE_GAMES and not self.full_action_space

    def learning_reward(self, reward: float | np.ndarray, lost_life: bool | np.ndarray) -> float | np.ndarray:
        """The reward that the learner sees, for one game's numbers or for arrays of them."""
        points = np.sign(reward) if self.clip_reward else reward
        return self.reward_scale * (points - self.life_penalty * lost_life)


class Game(NamedTuple):
    """All that it takes to build the same game again, as data that can leave a subprocess."""

    env_id: str
    settings: dict[str, Any]  # AtariEnv's arguments
    rules: Rules
    monitor_file: str | None


class AtariProtocol(gym.Wrapper[np.ndarray, Any, np.ndarray, int], gym.utils.RecordConstructorArgs):
    """Play a ``*NoFrameskip-v4`` game as the thesis does.

    A step is 4 frames, seen as one 84x84 grey image, and a lost life does not end the episode. Pong and Breakout
    have three actions (NOOP, RIGHT, LEFT); other games keep their own. Breakout's ball is served for the agent, in
    a step that it does not see. Each step's ``info["round_over"]`` says whether it ended a life, or a point in Pong.

    :param env: the game, without preprocessing. Put ``Monitor`` inside this wrapper, as SB3 and RL Zoo do, for raw scores.
    :param options: the fields of :class:`~sb3_quantum.envs.protocol.Rules`.
    :raises ValueError: if an option is unknown or not valid, if ``env`` is no Atari game, or if it already skips frames,
        repeats actions or changes the images.
    """

    def __init__(self, env: gym.Env, **options: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, **options)
        self.rules = Rules.from_options(options)
        atari = _require_raw_game(env)
        if self.rules.full_action_space:  # RL Zoo has built the game already, and gives no env_kwargs to its evaluations
            atari._action_set = atari.ale.getLegalActionSet()
            atari.action_space = gym.spaces.Discrete(len(atari._action_set))
        wrapped = AtariWrapper(
            env,
            noop_max=self.rules.noop_max,
            frame_skip=FRAMES_PER_STEP,
            screen_size=SCREEN_SIZE,
            terminal_on_life_loss=False,
            clip_reward=False,
            action_repeat_probability=self.rules.sticky_actions,
        )
        gym.Wrapper.__init__(self, wrapped)
        self._inner = env
        self._atari = atari
        self._lives = 0
        self.wraps_bare_game = all(isinstance(layer, BOOKKEEPING) for layer in wrappers(env))

        # The agent's actions, as numbers of the game's own.
        meanings = atari.get_action_meanings()
        self._meanings = list(PADDLE_ACTIONS) if self.rules.has_three_actions(atari._game) else meanings
        self._actions = [meanings.index(meaning) for meaning in self._meanings]
        self._fire = meanings.index("FIRE") if atari._game == "breakout" else None
        self.action_space = gym.spaces.Discrete(len(self._actions))

    @property
    def spec(self) -> gym.envs.registration.EnvSpec | None:  # type: ignore[override]  # as in gym.Wrapper
        """The spec without SB3's wrappers, which this one builds again when ``spec.make()`` calls it."""
        spec = super().spec
        if spec is not None:
            spec.additional_wrappers = spec.additional_wrappers[-1:]
        return spec

    def get_action_meanings(self) -> list[str]:
        """The names of the agent's actions, in order."""
        return self._meanings

    def describe_game(self) -> Game:
        """Describe this game, so that the threaded emulators or a recipe can build it again."""
        monitor = unwrap_wrapper(self._inner, Monitor)
        writer = monitor.results_writer if isinstance(monitor, Monitor) else None
        env_id = self._atari.spec.id if self._atari.spec else self._atari._game
        return Game(env_id, dict(self._atari._ezpickle_kwargs), self.rules, writer.file_handler.name if writer else None)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._lives = self._atari.ale.lives()
        observation, *_ = self._serve((observation, 0.0, False, False, info))
        return observation, info

    def step(self, action: int) -> Step:
        if not 0 <= action < len(self._actions):
            raise ValueError(f"Action {action} is not one of this game's {len(self._actions)}: {self._meanings}")
        result = self.env.step(self._actions[action])

        # After a lost life, the agent next sees the game with the ball in play.
        lives = self._atari.ale.lives()
        lost_life = lives < self._lives
        self._lives = lives
        observation, reward, terminated, truncated, info = self._serve(result) if lost_life else result
        points = float(reward)
        info[ROUND_OVER] = bool(ends_round(self._atari._game, points, lost_life))
        return observation, float(self.rules.learning_reward(points, lost_life)), terminated, truncated, info

    def _serve(self, result: Step) -> Step:
        """Press FIRE until the ball is in play: once, unless sticky actions swallow it."""
        observation, reward, terminated, truncated, info = result
        for _ in range(SERVE_ATTEMPTS):
            if self._fire is None or terminated or truncated or self._atari.ale.getRAM()[BALL_ROW]:
                break
            observation, further_reward, terminated, truncated, info = self.env.step(self._fire)
            reward = float(reward) + float(further_reward)
        return observation, reward, terminated, truncated, info


def ends_round(game: str, reward: float | np.ndarray, lost_life: bool | np.ndarray) -> bool | np.ndarray:
    """Whether a step ended a round: with a point for either side in Pong, and elsewhere with a lost life."""
    return reward != 0 if game == "pong" else lost_life


def wrappers(env: gym.Env) -> Iterator[gym.Wrapper]:
    """The wrappers of ``env``, from the outside in."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def hidden_steps(env_id: str) -> int:
    """How many steps of a whole game the protocol plays itself. ``Monitor`` counts their frames too."""
    atari = gym.make(env_id).unwrapped
    assert isinstance(atari, AtariEnv)
    at_reset = 2 if "FIRE" in atari.get_action_meanings() else 0  # SB3's FireResetEnv takes these
    serves = atari.ale.lives() - 1 if atari._game == "breakout" else 0
    return at_reset + serves


def _require_raw_game(env: gym.Env) -> AtariEnv:
    atari = env.unwrapped
    name = env.spec.id if env.spec else type(atari).__name__
    if not isinstance(atari, AtariEnv):
        raise ValueError(f"{name} is not an Atari game")
    if atari._frameskip != 1 or atari.ale.getFloat("repeat_action_probability") != 0:
        raw_id = atari._game.title().replace("_", "") + "NoFrameskip-v4"
        raise ValueError(f"{name} skips frames or has sticky actions of its own, which is another experiment. Use {raw_id}.")
    if env.observation_space != atari.observation_space or atari._obs_type != "rgb" or atari.continuous:
        raise ValueError(f"AtariProtocol needs {name} as it comes, with RGB frames, discrete actions and no preprocessing")
    return atari
