"""The recipe of a model's env: the one that made it, or else one read off an env that the user built."""

import copy
import inspect
from contextlib import closing
from dataclasses import asdict
from functools import cache
from typing import Any

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize, VecTransposeImage

from sb3_quantum.envs.make import is_atari
from sb3_quantum.envs.protocol import BOOKKEEPING, wrappers
from sb3_quantum.envs.recipe import ATARI_PROTOCOL, ATARI_WRAPPER, PLAIN_SPACES, EnvRecipe
from sb3_quantum.envs.threaded import only_protocol
from sb3_quantum.envs.wrappers import PlainSpaces
from sb3_quantum.plain import Component, Options

NORMALIZE_OPTIONS = [name for name in inspect.signature(VecNormalize).parameters if name not in ("venv", "training")]
PROBE_STEPS = 100


def env_recipe(model: BaseAlgorithm) -> EnvRecipe:
    """Describe the env that a model holds.

    :param model: any SB3 model.
    :return: the recipe that builds the same env again.
    :raises ValueError: if it has no env, or one that could not be built again exactly.
    """
    if model.env is None:
        raise ValueError("This model has no env. Open it with load_agent, or pass env= to its load().")
    recipe = EnvRecipe.that_made(model.env) or _read_off(model.env)
    if not is_atari(recipe.id):
        _require_unaltered(model.env, recipe)
    return recipe


def _read_off(venv: VecEnv) -> EnvRecipe:
    """Work out the recipe of an env that no recipe made, from its wrappers."""
    # Peel off the wrappers around all envs, from the outside in.
    outer: dict[str, Any] = {}
    while isinstance(venv, VecTransposeImage):
        venv = venv.venv
    if isinstance(venv, VecFrameStack):
        outer["frame_stack"] = venv.stacked_obs.n_stack
        venv = venv.venv
    if isinstance(venv, VecNormalize):
        outer["normalize"] = {name: getattr(venv, name) for name in NORMALIZE_OPTIONS}
        venv = venv.venv

    # Describe each env inside them.
    if not isinstance(venv, VecEnvWrapper) and only_protocol(venv):
        games = venv.env_method("describe_game")
        protocols = [Component(ATARI_PROTOCOL, asdict(game.rules)) for game in games]
        recipes = [
            EnvRecipe(game.env_id, _game_kwargs(game.env_id, game.settings), wrappers=(protocol,), **outer)
            for game, protocol in zip(games, protocols, strict=True)
        ]
    elif isinstance(venv, DummyVecEnv):
        recipes = [_read_off_one(env, outer) for env in venv.envs]
    else:
        raise _unknown_wrappers()
    if not all(_same(recipe, recipes[0]) for recipe in recipes):
        raise ValueError("This model's envs differ from one another, so they cannot be written down as one")
    return recipes[0]


def _same(first: EnvRecipe, second: EnvRecipe) -> bool:
    return repr(first) == repr(second)  # `==` fails on arrays among the kwargs


def _read_off_one(env: gym.Env, outer: Options) -> EnvRecipe:
    """The recipe of one Gymnasium env. ``outer`` holds the recipe's fields for the ``VecEnv`` wrappers around it."""
    spec = env.unwrapped.spec
    layers = _preprocessing(env)
    if spec is None or spec.id not in gym.registry:
        raise _unknown_wrappers()
    if is_atari(spec.id) and layers == _stock_atari_layers(spec.id):
        kwargs = _game_kwargs(spec.id, vars(env.unwrapped)["_ezpickle_kwargs"])
        return EnvRecipe(spec.id, kwargs, wrappers=(Component(ATARI_WRAPPER),), **outer)
    if any(layer[0] is not PlainSpaces for layer in layers):
        raise _unknown_wrappers()

    # Keep the arguments of gym.make that differ from the registered ones.
    registered = gym.spec(spec.id)
    limits = [vars(layer)["_max_episode_steps"] for layer in wrappers(env) if _is_time_limit(layer)]
    settings = spec.kwargs | {"max_episode_steps": min(limits, default=-1)}  # for gym.make, -1 is no limit
    usual = registered.kwargs | {"max_episode_steps": registered.max_episode_steps or -1}
    return EnvRecipe(
        spec.id,
        _differing(settings, usual),
        wrappers=(Component(PLAIN_SPACES),) if layers else (),
        packages=_packages(type(env.unwrapped).__module__),
        **outer,
    )


def _require_unaltered(venv: VecEnv, recipe: EnvRecipe) -> None:
    """Notice a change that was made to the env itself, such as ``env.unwrapped.gravity = 3``, by playing a copy of it."""
    try:
        altered = copy.deepcopy(_first_env(venv))
    except TypeError:  # it holds a window or a connection, so there is no copy to play
        return
    vars(altered.unwrapped)["render_mode"] = None
    expected = _play_anew(recipe)
    is_same = data_equivalence(_play(altered), expected)
    if not is_same and data_equivalence(_play_anew(recipe), expected):  # unless the env does not follow its seed
        raise ValueError(
            f"This model's env plays differently from a new {recipe.id} with the same arguments, so it cannot be "
            "written down as data. Make the change through gym.make's arguments, or register the changed env."
        )


def _first_env(venv: VecEnv) -> gym.Env:
    """The first env. It keeps its wrappers only if some may change it, because a ``Monitor`` with a file has no copy."""
    if not isinstance(venv.unwrapped, DummyVecEnv):
        raise TypeError("its envs are not in this process")
    env = venv.unwrapped.envs[0]
    is_bare = all(isinstance(layer, (*BOOKKEEPING, PlainSpaces)) or _is_time_limit(layer) for layer in wrappers(env))
    return env.unwrapped if is_bare else env


def _play_anew(recipe: EnvRecipe) -> list[object]:
    with closing(recipe.make(seed=0)) as venv:  # without a seed, SB3 would draw one from NumPy's global generator
        return _play(_first_env(venv))


def _play(env: gym.Env) -> list[object]:
    """What the same seed and the same random actions lead to."""
    env.action_space.seed(0)
    seen: list[object] = [copy.deepcopy(env.reset(seed=0)[0])]
    for _ in range(PROBE_STEPS):
        observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        seen.append((copy.deepcopy(observation), float(reward), bool(terminated)))
        if terminated or truncated:
            env.reset()
    return seen


def _unknown_wrappers() -> ValueError:
    return ValueError(
        "This model's env has wrappers that cannot be written down as data. What can: make_env, make_atari_env with its "
        "defaults, a registered env with PlainSpaces, VecNormalize or VecFrameStack, and any env of `sb3-quantum train`."
    )


def _is_time_limit(layer: gym.Wrapper) -> bool:
    return any(kind.__name__ == "TimeLimit" for kind in type(layer).__mro__)  # RL Zoo replaces the class when imported


def _preprocessing(env: gym.Env) -> list[tuple[object, ...]]:
    """The wrappers that change what an agent sees, with the options that SB3's Atari wrappers have."""
    layers = [layer for layer in wrappers(env) if not (isinstance(layer, BOOKKEEPING) or _is_time_limit(layer))]
    return [(type(layer), *(vars(layer).get(name) for name in ("noop_max", "_skip", "width"))) for layer in layers]


@cache
def _stock_atari_layers(env_id: str) -> list[tuple[object, ...]]:
    return _preprocessing(AtariWrapper(gym.make(env_id)))


@cache
def _usual_settings(env_id: str) -> Options:
    return vars(gym.make(env_id).unwrapped)["_ezpickle_kwargs"]


def _game_kwargs(env_id: str, settings: Options) -> Options:
    return _differing(settings, _usual_settings(env_id))


def _differing(settings: Options, usual: Options) -> Options:
    """The ``settings`` that are not the ``usual`` ones, without the render mode."""
    same = [key for key in usual if key in settings and repr(settings[key]) == repr(usual[key])]
    return {key: value for key, value in settings.items() if key not in (*same, "render_mode")}


def _packages(module: str) -> tuple[str, ...]:
    """The package that must be imported to register an env from ``module``, unless it always is."""
    package = module.partition(".")[0]
    return () if package in ("gymnasium", "ale_py", "__main__") else (package,)
