"""An env as plain data, so that nobody has to rebuild its preprocessing by guesswork."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self
from weakref import WeakKeyDictionary

import gymnasium as gym
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from sb3_quantum import checks
from sb3_quantum.envs.make import require_registered
from sb3_quantum.envs.protocol import AtariProtocol
from sb3_quantum.envs.stacking import speed_up_stacking
from sb3_quantum.envs.threaded import ThreadedAtariEnv
from sb3_quantum.envs.wrappers import require_plain
from sb3_quantum.plain import Component, Frozen, Options, thaw

ATARI_PROTOCOL = "sb3_quantum.AtariProtocol"
ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
PLAIN_SPACES = "sb3_quantum.PlainSpaces"
PROTOCOLS = {  # the most no-op starts, and the probability of a sticky action
    "thesis": (0, 0.0),
    "strict": (30, 0.25),  # Mnih et al. (2015); Machado et al. (2018)
}
STICKY_OPTION = {ATARI_PROTOCOL: "sticky_actions", ATARI_WRAPPER: "action_repeat_probability"}

_recipes: "WeakKeyDictionary[VecEnv, EnvRecipe]" = WeakKeyDictionary()


@dataclass(frozen=True)
class EnvRecipe(Frozen):
    """All that it takes to build an env again. The fields are its layers from the inside out, as RL Zoo stacks them.

    :param id: its id in Gymnasium's registry.
    :param kwargs: for ``gym.make``.
    :param monitor_kwargs: for the ``Monitor`` that comes next, and so sees raw scores.
    :param wrappers: around each env.
    :param vec_wrappers: around all envs together.
    :param normalize: the arguments of ``VecNormalize``, or ``None`` for none.
    :param frame_stack: how many observations are stacked.
    :param packages: the modules that register the env. They are named here, and never imported.
    """

    id: str
    kwargs: Options = field(default_factory=dict)
    monitor_kwargs: Options = field(default_factory=dict)
    wrappers: tuple[Component, ...] = ()
    vec_wrappers: tuple[Component, ...] = ()
    normalize: Options | None = None
    frame_stack: int | None = None
    packages: tuple[str, ...] = field(default=(), compare=False)

    @staticmethod
    def that_made(venv: VecEnv) -> "EnvRecipe | None":
        """The recipe whose ``make`` returned ``venv``, if any."""
        return _recipes.get(venv)

    @property
    def is_atari(self) -> bool:
        """Whether this is an Atari game under a wrapper that knows no-op starts and sticky actions."""
        return any(wrapper.name in STICKY_OPTION for wrapper in self.wrappers)

    @property
    def rules(self) -> Options:
        """The options of its :class:`AtariProtocol`; none without one."""
        return next((wrapper.kwargs for wrapper in self.wrappers if wrapper.name == ATARI_PROTOCOL), {})

    def under(self, protocol: str | None) -> Self:
        """Give this game the no-op starts and sticky actions of a protocol.

        :param protocol: ``"thesis"``, ``"strict"``, or ``None`` to keep the game's own.
        :return: the changed recipe.
        :raises ValueError: if the protocol is unknown, or if this is no Atari game.
        """
        if protocol is None:
            return self
        noop_max, sticky = PROTOCOLS[checks.choice("protocol", protocol, PROTOCOLS)]
        if not self.is_atari:
            raise ValueError(f"The protocol {protocol!r} is for Atari games, and would be ignored on {self.id}")
        wrappers = list(self.wrappers)
        for index, wrapper in enumerate(wrappers):
            if wrapper.name in STICKY_OPTION:
                changes = {"noop_max": noop_max, STICKY_OPTION[wrapper.name]: sticky}
                wrappers[index] = replace(wrapper, kwargs={**wrapper.kwargs, **changes})
        # Ids such as ALE/Pong-v5 have sticky actions of their own.
        return replace(self, wrappers=tuple(wrappers), kwargs={**self.kwargs, "repeat_action_probability": 0.0})

    def require_registered(self) -> None:
        """Check that Gymnasium knows this env.

        :raises ValueError: if it does not. The message names the package to import, or the versions or ids that there are.
        """
        if self.id in gym.registry:
            return
        if self.packages:
            names = ",".join(self.packages)
            raise ValueError(
                f"The env {self.id} comes from {names}, which a stored agent never imports by itself. If you trust that "
                f"code, import it first, or pass --gym-packages {names} (in Python, gym_packages={list(self.packages)})."
            )
        name = self.id.rpartition("-v")[0]
        others = [known for known in gym.registry if name and known.rpartition("-v")[0] == name]
        if others:
            raise ValueError(
                f"Gymnasium {gym.__version__} has no {self.id}, only {', '.join(others)}. "
                "Another version is another env, so it is not taken in its place."
            )
        try:
            require_registered(self.id)
        except ValueError as error:
            raise ValueError(f"{error} For an env of your own, name its module with --gym-packages.") from None

    def make(self, seed: int | None = None, *, n_envs: int = 1, render_mode: str | None = None) -> VecEnv:
        """Build the env.

        :param seed: env ``i`` is seeded with ``seed + i``.
        :param n_envs: how many copies step together.
        :param render_mode: Gymnasium's. ``"rgb_array"`` is dropped for an env that takes no such argument.
        :return: the env as a model holds it, with an image's channels first.
        :raises ValueError: if the env is unknown, cannot be made, or has spaces that SB3 would misread.
        """
        self.require_registered()
        kwargs = thaw(self.kwargs)
        maker: str | Callable[..., gym.Env] = partial(gym.make, self.id)
        if render_mode == "rgb_array":
            maker = self.id  # given an id, SB3 asks for this mode where the env takes one
            kwargs.pop("render_mode", None)
        elif render_mode is not None:
            kwargs["render_mode"] = render_mode
        try:
            venv = make_vec_env(
                maker, n_envs, seed, wrapper_class=self._wrap, env_kwargs=kwargs, monitor_kwargs=thaw(self.monitor_kwargs)
            )
            for wrapper in self.vec_wrappers:
                venv = wrapper.build(venv)
            if self.normalize is not None:
                venv = VecNormalize(venv, **thaw(self.normalize))
            if self.frame_stack is not None:
                venv = speed_up_stacking(VecFrameStack(venv, self.frame_stack))
        except (TypeError, AssertionError, ImportError, gym.error.Error) as error:
            raise ValueError(f"Cannot make the env {self.id}: {error}") from error
        venv = BaseAlgorithm._wrap_env(venv)  # puts an image's channels first, so that no model has to wrap it again
        _recipes[venv] = self
        return venv

    def _wrap(self, env: gym.Env) -> gym.Env:
        for wrapper in self.wrappers:
            env = wrapper.build(env)
        require_plain(env.observation_space, env.action_space)
        return env


def emulators(venv: VecEnv) -> str | None:
    """What runs the games of ``venv``: ``"threaded"`` C++ emulators or Python ``"wrappers"``. ``None`` if not Atari."""
    if isinstance(venv.unwrapped, ThreadedAtariEnv):
        return "threaded"
    return "wrappers" if any(venv.env_is_wrapped(kind, 0)[0] for kind in (AtariProtocol, AtariWrapper)) else None
