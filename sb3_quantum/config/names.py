"""The algorithms, policies and classes that a stored agent may name.

Loading an agent looks its names up in these tables, so that it never has to import what a downloaded file names.
"""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import sb3_contrib
import stable_baselines3 as sb3
from stable_baselines3.common import buffers, torch_layers
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from torch import nn

from sb3_quantum import checks, ppo, qrdqn, sac, td3
from sb3_quantum.dqn.learner import QuantumDQN
from sb3_quantum.dqn.replay import FrameReplayBuffer
from sb3_quantum.envs.recipe import ATARI_PROTOCOL, ATARI_WRAPPER, PLAIN_SPACES
from sb3_quantum.networks.extractor import QuantumFeaturesExtractor, WithoutHiddenLayers
from sb3_quantum.networks.optimizer import OPTIMIZERS
from sb3_quantum.plain import import_object

ALGORITHMS: dict[str, type[BaseAlgorithm]] = {  # by RL Zoo's names
    "dqn": sb3.DQN,
    "qrdqn": sb3_contrib.QRDQN,
    "ppo": sb3.PPO,
    "a2c": sb3.A2C,
    "sac": sb3.SAC,
    "td3": sb3.TD3,
    "ddpg": sb3.DDPG,
    "tqc": sb3_contrib.TQC,
    "trpo": sb3_contrib.TRPO,
    "crossq": sb3_contrib.CrossQ,
    "ppo_lstm": sb3_contrib.RecurrentPPO,
    "ars": sb3_contrib.ARS,
}
# The arguments of an algorithm that are not among a config's `hyperparams`.
NOT_HYPERPARAMS = ("policy", "policy_kwargs", "env", "seed", "device", "verbose", "tensorboard_log", "_init_setup_model")
TAKEOVER = "sb3_quantum.UseQuantumDQN"  # the callback by which a setting asks for QuantumDQN
EXTRACTOR = "sb3_quantum.QuantumFeaturesExtractor"

# This package's policies by dotted name. Those for DQN are at the top level, and the others in their algorithm's module.
POLICIES: dict[str, type[BasePolicy]] = {
    f"sb3_quantum.{name}": policy for name, policy in QuantumDQN.policy_aliases.items() if name not in sb3.DQN.policy_aliases
}
POLICIES |= {
    f"{module.__name__}.{name}": getattr(module, name) for module in (qrdqn, ppo, sac, td3) for name in module.__all__
}

# The wrappers that are safe to build, because they only compute. Others, such as RecordVideo, can write files.
WRAPPERS = (
    ATARI_PROTOCOL,
    ATARI_WRAPPER,
    PLAIN_SPACES,
    "sb3_quantum.without_slip",
    "sb3_quantum.threaded_emulators",
    "sb3_contrib.common.wrappers.TimeFeatureWrapper",
    "gymnasium.wrappers.FlattenObservation",
)


def full_name(cls: type) -> str:
    """Return the dotted name under which pickle and RL Zoo's saved YAML files know a class."""
    return f"{cls.__module__}.{cls.__qualname__}"


def _spellings(classes: Iterable[type], *prefixes: str) -> dict[str, type]:
    """List each class under its bare name after each of ``prefixes``, and then under its full name."""
    spellings = {}
    for cls in classes:
        for prefix in prefixes:
            spellings[prefix + cls.__name__] = cls
        spellings[full_name(cls)] = cls
    return spellings


# The order matters: a class is stored under the first of its names. The others are those that files use for it.
CLASSES: dict[str, type] = {
    **OPTIMIZERS,
    **_spellings(OPTIMIZERS.values(), "torch.optim.", "th.optim."),
    **_spellings([getattr(nn, name) for name in nn.modules.activation.__all__], "nn.", "torch.nn.", "th.nn."),
    **_spellings([FrameReplayBuffer, QuantumFeaturesExtractor], "sb3_quantum."),
    **_spellings([RMSpropTFLike, sb3.HerReplayBuffer], ""),
    **_spellings([buffers.ReplayBuffer, buffers.NStepReplayBuffer, buffers.DictReplayBuffer]),
    **_spellings([torch_layers.FlattenExtractor, torch_layers.NatureCNN, torch_layers.CombinedExtractor]),
}


def names_a_class(key: object) -> bool:
    """Whether an option's value is a class, which a file gives by its name."""
    return isinstance(key, str) and (key.endswith("_class") or key == "activation_fn")


def known_class(name: str) -> type | None:
    """Return the class that ``CLASSES`` lists under ``name``, or ``None``. An optimizer's short name may be in any case."""
    return CLASSES.get(name) or OPTIMIZERS.get(name.lower())


def class_name(cls: type) -> str:
    """Return the name under which a class is stored."""
    return next((name for name, known in CLASSES.items() if known is cls), full_name(cls))


def class_names(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the key and the value of each option that names a class, at any depth of ``options``."""
    for key, value in options.items():
        if isinstance(value, Mapping) and key != "circuit_kwargs":
            yield from class_names(value)
        elif names_a_class(key) and isinstance(value, str):
            yield key, value


def known_policies(algo: str) -> dict[str, type[BasePolicy]]:
    """Return the policies that need no import, by name: SB3's aliases for ``algo``, and all of this package's policies."""
    return ALGORITHMS[algo].policy_aliases | POLICIES


def policy_name(algo: str, name: str) -> str:
    """Shorten the full name of a policy class.

    :param algo: RL Zoo's name for the algorithm.
    :param name: the class's :func:`full_name`.
    :return: the name that a setting would use, such as ``MlpPolicy``. For a class that is not known, it is ``name``.
    """
    return next((alias for alias, policy in known_policies(algo).items() if full_name(policy) == name), name)


def policy_class(algo: str, name: str) -> type[BasePolicy]:
    """Find the policy that a setting names.

    :param algo: RL Zoo's name for the algorithm.
    :param name: one of the :func:`known_policies`, or any other dotted name, which is then imported.
    :return: the policy's class.
    :raises ValueError: if there is no such policy.
    """
    known = known_policies(algo)
    if name in known:
        return known[name]
    if "." not in name:
        raise ValueError(f"Unknown policy {name!r} for {algo}. {checks.suggest(name, known)}")
    policy = import_object(name)
    if not (isinstance(policy, type) and issubclass(policy, BasePolicy)):
        raise ValueError(f"{name} is not a policy class")
    return policy


def without_hidden_layers(algo: str) -> list[int] | dict[str, list[int]]:
    """Return the plain ``net_arch`` that means the same to ``algo`` as ``WithoutHiddenLayers`` does."""
    # The critics of SAC, TD3 and their kin take the action as an input, and so keep their hidden layers.
    critic_takes_action = "action_noise" in hyperparameter_defaults(algo)
    return {"pi": [], "qf": WithoutHiddenLayers()["qf"]} if critic_takes_action else []


def hyperparameter_defaults(algo: str) -> dict[str, Any]:
    """Return the arguments of ``algo`` that a setting can give, each with SB3's default, in a new dict."""
    parameters = inspect.signature(ALGORITHMS[algo]).parameters
    return {name: parameter.default for name, parameter in parameters.items() if name not in NOT_HYPERPARAMS}
