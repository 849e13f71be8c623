"""From a config and tensors to a model that is ready to play, and from a model back to its tensors."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch as th
from qiskit.exceptions import QiskitError
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from torch import nn

from sb3_quantum import checks
from sb3_quantum.config import names
from sb3_quantum.config.build import build_model, origins
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.config.trust import foreign_code, without_training_code
from sb3_quantum.config.validate import validated
from sb3_quantum.dqn.options import STOCK_OPTIONS
from sb3_quantum.dqn.replay import FrameReplayBuffer
from sb3_quantum.envs.normalization import fix_statistics, get_statistics
from sb3_quantum.networks.parts import ENTROPY_WEIGHT, VALUE_NETWORKS, copy_to_targets, is_weight

STATISTICS_PREFIX = "normalization."  # marks VecNormalize's statistics among an agent's tensors
# A model may have MAX_COPIES times the stored weights, plus SPARE_PARAMETERS. It has more than are stored because of its
# target networks, and of the parts that SB3 builds and our policies replace.
MAX_COPIES = 4
SPARE_PARAMETERS = 20_000_000
SMALL_BUFFER = 4_096  # transitions, for an agent whose own replay buffer does not fit the memory
MAX_REASON_LENGTH = 2_000  # characters: an error may quote a value of any length


class NeedsCodeError(ValueError):
    """An agent cannot be built from data alone."""


@dataclass(frozen=True)
class BuildOptions:
    """What the caller chooses about a loaded model. The fields are the arguments of ``load_agent`` of the same names."""

    device: str = "auto"
    seed: int | None = None
    render_mode: str | None = None
    n_envs: int = 1


@dataclass(frozen=True)
class StoredAgent:
    """An agent as its files hold it.

    :param source: the exported folder or the zip that it was read from.
    :param config: its experiment, with the steps that it has trained for.
    :param tensors: its weights and statistics, named as by :func:`agent_tensors`.
    :param exploration_rate: a DQN's last epsilon.
    """

    source: Path
    config: RunConfig
    tensors: Mapping[str, th.Tensor]
    exploration_rate: float | None

    def build(self, options: BuildOptions, packages: Sequence[str] = ()) -> BaseAlgorithm:
        """Build the model and its env. Nothing that the config names is imported or evaluated.

        :param options: the device, the seed and the envs to give it.
        :param packages: modules that the user has imported, and whose wrappers the env may have.
        :return: the model, with the stored weights.
        :raises NeedsCodeError: if the config names code beyond that.
        :raises ValueError: if the config and the tensors do not fit each other.
        """
        try:
            model = self._new_model(options, packages)
            _load_tensors(model, self.tensors)
            if self.exploration_rate is not None:
                vars(model)["exploration_rate"] = checks.number("exploration_rate", self.exploration_rate, maximum=1)
        except (MemoryError, NeedsCodeError):
            raise
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError, QiskitError) as error:
            reason = str(error)[:MAX_REASON_LENGTH]
            raise ValueError(f"The agent in {self.source} is damaged or cannot be built: {reason}") from error
        model.num_timesteps = self.config.steps
        origins[model] = self.config
        return model

    def _new_model(self, options: BuildOptions, packages: Sequence[str]) -> BaseAlgorithm:
        """The model that the config describes, with untrained weights."""
        # Code that only training needs is left out. Any other code that the config names is refused.
        config, stand_in_rate = without_training_code(self.config)
        config.env.require_registered()
        if reason := foreign_code(config, packages):
            raise NeedsCodeError(reason[:MAX_REASON_LENGTH])
        config = validated(config)
        if config.learner is None and is_quantum_dqn(config, options.n_envs):
            config = replace(config, learner=STOCK_OPTIONS)

        arguments = _frame_buffer_arguments(config)
        if stand_in_rate is not None:
            arguments["learning_rate"] = stand_in_rate
        env = config.env.make(options.seed, n_envs=options.n_envs, render_mode=options.render_mode)
        build = partial(build_model, config, env, device=options.device, restoring=True, seed=options.seed, **arguments)
        n_weights = sum(tensor.numel() for tensor in self.tensors.values())
        with _parameter_limit(n_weights):
            return _build_within_memory(build, config)


def is_quantum_dqn(config: RunConfig, n_envs: int) -> bool:
    """Whether an agent is loaded as a ``QuantumDQN``. With one env, that can also follow the rule of SB3's ``DQN``."""
    return config.algo == "dqn" and (config.learner is not None or n_envs == 1)


def _frame_buffer_arguments(config: RunConfig) -> dict[str, object]:
    """The arguments that make a stock DQN or QR-DQN store each Atari frame once, as ``QuantumDQN`` does by itself."""
    hyperparams = config.hyperparams
    is_stock = config.algo in ("dqn", "qrdqn") and config.learner is None
    stacks_frames = config.env.is_atari and config.env.frame_stack
    if not (is_stock and stacks_frames) or hyperparams.get("replay_buffer_class"):
        return {}
    # The buffer computes the n-step returns, so the algorithm itself takes single steps.
    buffer_kwargs = {key: hyperparams[key] for key in ("n_steps", "gamma") if key in hyperparams}
    return {"replay_buffer_class": FrameReplayBuffer, "replay_buffer_kwargs": buffer_kwargs, "n_steps": 1}


def _build_within_memory(build: Callable[..., BaseAlgorithm], config: RunConfig) -> BaseAlgorithm:
    """Call ``build``. If the replay buffer does not fit the memory, take a small one, and refuse further training."""
    try:
        return build()
    except MemoryError as error:
        if not issubclass(names.ALGORITHMS[config.algo], OffPolicyAlgorithm):
            raise
        refuse = partial(_refuse_training, str(error))
    model = build(buffer_size=SMALL_BUFFER)
    hyperparams = {**names.hyperparameter_defaults(config.algo), **config.hyperparams}
    vars(model)["buffer_size"] = hyperparams["buffer_size"]  # as trained, for an export
    vars(model)["replay_buffer"].add = refuse
    return model


def _refuse_training(reason: str, *_: object, **__: object) -> NoReturn:
    raise checks.TooLargeError(f"This agent can play on this machine, but cannot train further. {reason}")


@contextmanager
def _parameter_limit(n_weights: int) -> Iterator[None]:
    """Stop the building of a network that is far larger than the stored weights, whichever option makes it so.

    Torch registers a parameter before it fills it, so at that moment it takes no memory yet.
    """
    thread = threading.get_ident()
    remaining = MAX_COPIES * n_weights + SPARE_PARAMETERS

    def count(_module: nn.Module, _name: str, parameter: nn.Parameter) -> None:
        nonlocal remaining
        if threading.get_ident() == thread:  # the hook also sees the modules of other threads
            remaining -= parameter.numel()
            if remaining < 0:
                raise ValueError(f"its policy_kwargs describe a far larger network than its {n_weights:,} weights")

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def _stored_network(model: BaseAlgorithm) -> nn.Module:
    """The network whose weights are exported: the Q-network of a DQN or QR-DQN, or else the whole policy."""
    for name in VALUE_NETWORKS:
        if hasattr(model.policy, name):
            return getattr(model.policy, name)
    return model.policy


def agent_tensors(model: BaseAlgorithm) -> dict[str, th.Tensor]:
    """Collect all that a model has learnt, without its target networks and optimizers.

    :param model: a model that holds its env.
    :return: by name, the weights of the Q-network or the whole policy, SAC's entropy weight, and any running statistics.
    """
    assert model.env is not None
    named: dict[str, th.Tensor] = {}
    seen: set[int] = set()
    for name, tensor in _stored_network(model).state_dict(keep_vars=True).items():
        # The tensors of a shared features extractor have several names. The first is kept.
        if is_weight(name) and id(tensor) not in seen:
            seen.add(id(tensor))
            named[name] = tensor
    if (entropy_weight := getattr(model, ENTROPY_WEIGHT, None)) is not None:
        named[ENTROPY_WEIGHT] = entropy_weight
    named |= {STATISTICS_PREFIX + name: th.from_numpy(array) for name, array in get_statistics(model.env).items()}
    return {name: tensor.detach() for name, tensor in named.items()}


def from_policy_state(state: Mapping[str, th.Tensor]) -> dict[str, th.Tensor]:
    """Rename a whole policy's tensors, as a zip holds them, to those of :func:`agent_tensors`."""
    top_modules = {name.partition(".")[0] for name in state}
    prefix = next((f"{name}." for name in VALUE_NETWORKS if name in top_modules), "")
    return {name.removeprefix(prefix): tensor for name, tensor in state.items() if is_weight(name)}


def statistics_in(tensors: Mapping[str, th.Tensor]) -> dict[str, np.ndarray]:
    """``VecNormalize``'s statistics among an agent's tensors, without their prefix."""
    return {
        name.removeprefix(STATISTICS_PREFIX): tensor.numpy()
        for name, tensor in tensors.items()
        if name.startswith(STATISTICS_PREFIX)
    }


def _load_tensors(model: BaseAlgorithm, tensors: Mapping[str, th.Tensor]) -> None:
    """Check that ``tensors`` are those that the model needs, and copy them into it and its env."""
    assert model.env is not None
    network = _stored_network(model)
    expected = agent_tensors(model)
    if missing := expected.keys() - tensors.keys():
        raise ValueError(f"the weights {', '.join(sorted(missing))} are missing")
    if extra := tensors.keys() - expected.keys() - network.state_dict().keys():
        raise ValueError(f"the network has no place for the weights {', '.join(sorted(extra))}")
    if not all(th.isfinite(tensor).all() for tensor in tensors.values()):
        raise ValueError("its weights are not finite")

    network.load_state_dict(tensors, strict=False)  # the names were checked above
    if ENTROPY_WEIGHT in expected:
        expected[ENTROPY_WEIGHT].copy_(tensors[ENTROPY_WEIGHT])
    fix_statistics(model.env, statistics_in(tensors))
    copy_to_targets(model.policy)
    model.policy.set_training_mode(False)
