"""``QuantumDQN``: SB3's DQN with the thesis's learning rule."""

import io
import json
import math
import warnings
import zipfile
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, RolloutReturn, Schedule, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import polyak_update
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_quantum import devices, storage
from sb3_quantum.dqn import buffers, health
from sb3_quantum.dqn.options import OPTIONS, STOCK_OPTIONS, LearnerOptions, fraction_ignored, normalize_options
from sb3_quantum.dqn.policies import ClassicalCnnPolicy, NatureCnnPolicy, QuantumCnnPolicy, QuantumMlpPolicy
from sb3_quantum.dqn.replay import FrameReplayBuffer
from sb3_quantum.dqn.runner import Runner
from sb3_quantum.dqn.sampler import Sampler
from sb3_quantum.envs.make import is_atari, make_env
from sb3_quantum.envs.protocol import ROUND_OVER
from sb3_quantum.envs.stacking import speed_up_stacking
from sb3_quantum.finite import NonFiniteError, require_finite
from sb3_quantum.quantum.layer import quantum_layers, seeded_shots

FORMAT_VERSION = 1


class QuantumDQN(DQN):
    """DQN as in Freinberger's thesis (TU Wien, 2024), for any DQN policy. The defaults are the thesis's values.

    It departs from SB3's ``DQN`` in these ways:

    - the loss is squared, and a loss that is not finite raises :class:`NonFiniteError`;
    - epsilon falls over a fixed number of steps after the warm-up, and each env flips its own coin;
    - ``train_freq`` counts the steps of all envs together, so ``n_envs`` does not change the updates per step;
    - stacked frames are stored once, and the target network's values are reused until it changes;
    - ``predict`` has a generator of its own, so evaluating does not change training;
    - continued with an empty buffer, it collects ``learning_starts`` steps again before it updates.

    :param policy: a DQN policy's class, or its name, such as ``"QuantumCnnPolicy"`` or ``"CnnPolicy"``.
    :param env: an env or its id. An Atari game's id stands for ``make_env(id)``.
    :param learning_rate: a number, or a function of the share of the run that remains.
    :param buffer_size: how many transitions the replay buffer holds.
    :param learning_starts: the length of the warm-up, in which actions are random and nothing is learnt.
    :param batch_size: the transitions in each update.
    :param tau: how far the target network moves towards the online one each time. With 1 it becomes a copy.
    :param gamma: the discount.
    :param train_freq: the steps between rounds of updates, or a pair such as ``(1, "episode")``.
    :param target_update_interval: the steps between changes of the target network.
    :param exploration_final_eps: the value to which epsilon falls.
    :param max_grad_norm: the norm to which gradients are clipped. With infinity or ``None`` they are not clipped.
    :param device: torch's device. ``"auto"`` takes a GPU only for images.
    :param kwargs: the fields of :class:`~sb3_quantum.dqn.options.LearnerOptions`, and the other arguments of ``DQN``.
    :raises ValueError: if an option is not valid or would be ignored, or if the buffer would not fit into memory.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = DQN.policy_aliases | {
        policy.__name__: policy for policy in (QuantumCnnPolicy, ClassicalCnnPolicy, NatureCnnPolicy, QuantumMlpPolicy)
    }
    exploration_steps: int | None
    round_returns: bool

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 2.5e-4,
        buffer_size: int = 100_000,
        learning_starts: int = 20_000,
        batch_size: int = 64,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 4,
        *,
        target_update_interval: int = 8_000,
        exploration_final_eps: float = 0.01,
        max_grad_norm: float | None = math.inf,
        device: th.device | str = "auto",
        **kwargs: Any,
    ) -> None:
        # Each option becomes an attribute, which SB3 then saves with the model.
        vars(self).update({name: kwargs.pop(name, default) for name, default in OPTIONS.items()})
        if "exploration_fraction" in kwargs and self.exploration_steps is not None:
            raise fraction_ignored()
        if isinstance(env, str) and is_atari(env):
            env = make_env(env)
        self._requested_device = device
        super().__init__(
            policy,
            env,
            learning_rate,
            buffer_size,
            learning_starts,
            batch_size,
            tau,
            gamma,
            train_freq,
            target_update_interval=target_update_interval,
            exploration_final_eps=exploration_final_eps,
            max_grad_norm=math.inf if max_grad_norm is None else max_grad_norm,
            device=device,
            **kwargs,
        )

    @classmethod
    def adopt(cls, model: DQN, **options: Any) -> Self:
        """Turn a built ``DQN`` into a ``QuantumDQN`` in place, even inside its ``learn``. RL Zoo builds no other class.

        :param model: the model. It keeps its networks and optimizer, and its replay buffer if that holds any transitions.
        :param options: the fields of :class:`~sb3_quantum.dqn.options.LearnerOptions`. Those left out get their defaults.
        :return: the same object.
        :raises ValueError: if it is another subclass of ``DQN``, or if an option is not valid or would be ignored.
        """
        if type(model) not in (DQN, cls):
            raise ValueError(f"Only SB3's DQN can become a QuantumDQN, not {type(model).__name__}: use --algo dqn")
        model.__class__ = cls
        assert isinstance(model, cls)
        vars(model).update(OPTIONS | options)
        model._check_options()
        if model.replay_buffer is not None and not model.replay_buffer.size():
            model._choose_buffer()
        if model.env is not None:
            speed_up_stacking(model.env)
        model._configure()
        return model

    def _setup_model(self) -> None:
        self._check_options()
        self.device = devices.fastest_device(self._requested_device, self.observation_space)
        if self.replay_buffer_class is None:
            self._choose_buffer()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`n_steps=.*` is ignored")  # match_returns applies it, or raises
            super()._setup_model()
        self._configure()

    def _check_options(self) -> None:
        """Check the stored format and the options, and turn numbers that were given as text into numbers."""
        if "format_version" not in vars(self) and self.n_steps == 1:  # SB3's way of asking a custom buffer for n steps
            self.n_steps = self.replay_buffer_kwargs.get("n_steps", 1)
        version = vars(self).setdefault("format_version", FORMAT_VERSION)
        storage.check_version("This model", version, FORMAT_VERSION)
        normalize_options(self)

    def _choose_buffer(self) -> None:
        """Replace SB3's buffer by a ``FrameReplayBuffer`` if frames are stacked, and otherwise check that it fits."""
        if self.replay_buffer_class in buffers.STOCK_BUFFERS and buffers.stacks_frames(self):
            buffers.use_frame_buffer(self)
        buffers.check_stock_size(self)

    def _configure(self) -> None:
        """Build all that a ``DQN`` lacks, whether this model was constructed, loaded or adopted."""
        buffers.match_returns(self)
        self._seed_generators(self.seed)
        self.sampler = Sampler(self)
        self.runner = Runner(self)
        self.health = health.HealthMonitor()
        self._circuits = quantum_layers(self)
        self.refill_until = 0  # no update is made up to this step

    def _seed_generators(self, seed: int | None) -> None:
        # The steps go into the seed so that a loaded model does not repeat its earlier draws.
        entropy = [np.random.randint(2**31) if seed is None else seed, vars(self).get("steps_trained", 0)]
        self.explore_rng, self.replay_rng, self.predict_rng = np.random.default_rng(entropy).spawn(3)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self._seed_generators(seed)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        result = super()._setup_learn(*args, **kwargs)
        self.continue_at(self.num_timesteps)
        return result

    def continue_at(self, step: int) -> None:
        """Set the schedules to go on from ``step``. If the buffer is empty, updates wait until it is refilled.

        :param step: how many steps the model has trained for.
        :raises ValueError: if an option that was set on the model is not valid, or does not suit its buffer or env.
        """
        self.num_timesteps = self._num_timesteps_at_start = step
        self._update_current_progress_remaining(step, max(self._total_timesteps, 1))
        self.exploration_rate = self._epsilon()
        if step == 0:
            self.refill_until = 0
        elif self.replay_buffer is not None and not self.replay_buffer.size():
            self.refill_until = step + min(self.learning_starts, self.buffer_size)
        buffers.match_returns(self)
        if LearnerOptions.of(self).return_floor:
            buffers.require_sound_floor(self)

    def compute_path(self) -> dict[str, str]:
        """Say how this model computes now. Runs record this, because another path can round differently.

        :return: text under these keys: ``device``; ``updates``, which says whether they run eagerly or as CUDA graphs;
            ``convolutions`` and ``products``, for their precision; and ``circuit``, for its simulator, if there is a circuit.
        """
        path = {"device": str(self.device), "updates": self.runner.path(), **devices.precision(self.device)}
        if self._circuits:
            path["circuit"] = self._circuits[0].simulator_on(self.device)
        return path

    def _epsilon(self) -> float:
        if self.exploration_steps is None:
            return self.exploration_schedule(self._current_progress_remaining)
        steps_since_warm_up = max(self.num_timesteps - self.learning_starts, 0)
        progress = min(steps_since_warm_up / self.exploration_steps, 1.0)
        return (1 - progress) * self.exploration_initial_eps + progress * self.exploration_final_eps

    def _just_passed(self, interval: int) -> bool:
        """Whether the latest step of all envs has reached or passed a multiple of ``interval``."""
        return self.num_timesteps % interval < self.n_envs

    def _on_step(self) -> None:
        self._n_calls += 1
        self.steps_trained = self.num_timesteps
        if self._just_passed(self.target_update_interval):
            polyak_update(self.q_net.parameters(), self.q_net_target.parameters(), self.tau)
            polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)
            self.sampler.target_changed()
        if self._just_passed(health.CHECK_EVERY):
            self.health.check(self, self.compute_path(), record=self._just_passed(health.RECORD_EVERY))
        self.exploration_rate = self._epsilon()
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        epsilon = 1.0 if self.num_timesteps < learning_starts else self.exploration_rate
        actions, exploring = self._explore(self.explore_rng, epsilon, (n_envs,))
        if not exploring.all():
            assert self._last_obs is not None
            actions = np.where(exploring, actions, self.runner.greedy(self._last_obs))
        return actions, actions

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: np.ndarray | dict[str, np.ndarray],
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        if self.round_returns:
            if ROUND_OVER not in infos[0]:
                raise ValueError(f"round_returns needs an env that gives info[{ROUND_OVER!r}], as AtariProtocol does")
            dones = dones | np.array([info[ROUND_OVER] for info in infos], bool)
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)

    def _explore(self, rng: np.random.Generator, epsilon: float, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Draw random actions, and for each of them whether to take it."""
        return rng.integers(int(self.q_net.action_space.n), size=shape), rng.random(shape) < epsilon

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        # Shots are drawn from predict_rng too, so that evaluating leaves training's generators as they are.
        is_deterministic = all(layer.is_deterministic for layer in self._circuits)
        with nullcontext() if is_deterministic else seeded_shots(int(self.predict_rng.integers(2**62))):
            greedy, state = self.policy.predict(observation, state, episode_start, deterministic=True)
        if deterministic:
            return greedy, state
        actions, exploring = self._explore(self.predict_rng, self.exploration_rate, greedy.shape)
        return np.where(exploring, actions, greedy), state

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        """Collect the fewest steps that earn whole rounds of updates, which the next call of ``train`` runs."""
        rounds = 1
        if train_freq.unit == TrainFrequencyUnit.STEP:
            # With train_freq 4, one step of 16 envs earns 4 rounds, and four steps of 3 envs earn 3.
            common = math.gcd(train_freq.frequency, env.num_envs)
            train_freq = TrainFreq(train_freq.frequency // common, train_freq.unit)
            rounds = env.num_envs // common
        result = super().collect_rollouts(
            env, callback, train_freq, replay_buffer, action_noise, learning_starts, log_interval
        )
        if result.continue_training and self.gradient_steps > 0 and self.num_timesteps > learning_starts:
            extra_updates = (rounds - 1) * self.gradient_steps  # `learn` asks for only one round
            if type(self).train is QuantumDQN.train:
                self._extra_updates = extra_updates  # one call for all rounds waits for a GPU only once
            elif extra_updates:  # a subclass's own `train` would not know of them
                self.train(extra_updates, self.batch_size)
        return result

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Update the online network, unless the replay buffer is still being refilled.

        :param gradient_steps: the number of updates. Any further rounds that the last rollout has earned are added.
        :param batch_size: the transitions in each update.
        :raises NonFiniteError: if the loss is not finite.
        """
        gradient_steps += vars(self).pop("_extra_updates", 0)
        if 0 < self.num_timesteps <= self.refill_until or not gradient_steps:
            return
        options = LearnerOptions.of(self)
        if options.return_floor and not all(layer.is_deterministic for layer in self._circuits):
            buffers.require_sound_floor(self)  # a callback has called set_backend
        if isinstance(self.replay_buffer, FrameReplayBuffer):
            self.replay_buffer.ring.move_to(self.device)
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)

        losses = []
        for _ in range(gradient_steps):
            batch = self.sampler.draw(batch_size, options, self.replay_rng)
            loss, errors = self.runner.update(batch, options)
            losses.append(loss)
            if options.priority_exponent:
                self._require_finite(loss.item())
                self.sampler.update_priorities(errors, options.priority_exponent)

        # Only now wait for a GPU, so that it works on one batch while the next is drawn.
        mean_loss = self._require_finite(sum(loss.item() for loss in losses) / gradient_steps)
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", mean_loss)

    def _require_finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise NonFiniteError(f"The loss is not finite ({loss}) at step {self.num_timesteps}. Lower the learning rates.")
        return loss

    def save(
        self, path: str | Path | io.BufferedIOBase, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Save as SB3 does, but never replace a file by one that is incomplete or whose weights are not finite.

        :param path: an open binary file, or a path. A path without a suffix gets ``.zip``.
        :param exclude: attributes to leave out, besides the usual ones.
        :param include: attributes to save that are usually left out.
        :raises NonFiniteError: if a weight is not finite. Nothing is written then.
        """
        require_finite(self)
        self.steps_trained = self.num_timesteps  # RL Zoo's -i zeroes num_timesteps before any of our code runs
        if isinstance(path, str | Path):
            with storage.replacing(Path(path) if Path(path).suffix else Path(f"{path}.zip")) as file:
                super().save(file, exclude, include)
        else:
            super().save(path, exclude, include)

    @classmethod
    def load(cls, path: str | Path | io.BufferedIOBase, *args: Any, **kwargs: Any) -> Self:
        """Load as SB3 does. A model that stock ``DQN`` trained keeps its Huber loss and its epsilon schedule.

        This unpickles the file, so it must be trusted. :func:`~sb3_quantum.load_agent` opens agents without that.

        :param path: an open binary file, or a path with or without ``.zip``.
        :param args: as for ``DQN.load``, starting with the env.
        :param kwargs: as for ``DQN.load``. Any other keyword, such as ``double_q=True``, replaces the stored attribute.
        :return: the model, with an empty replay buffer.
        :raises ValueError: if the file is no zip or has a newer format, or if the env or an option does not suit the model.
        """
        source = f"{path}.zip" if isinstance(path, str | Path) and not Path(path).is_file() else path
        if zipfile.is_zipfile(source):
            with zipfile.ZipFile(source) as archive:
                if "loss" not in json.loads(archive.read("data")):  # only QuantumDQN saves this attribute
                    kwargs = STOCK_OPTIONS | kwargs
        return super().load(path, *args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        rebuilt = ["sampler", "runner", "health", "_circuits", "_requested_device", "refill_until"]
        generators = ["explore_rng", "replay_rng", "predict_rng"]
        return [*super()._excluded_save_params(), *rebuilt, *generators]
