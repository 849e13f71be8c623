"""Count a run's parameters from its config alone, so that a folder of logs without models has them too."""

import json
import warnings
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import torch as th

from sb3_quantum.config.build import build_model
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.config.trust import foreign_code, without_training_code
from sb3_quantum.config.validate import validated
from sb3_quantum.networks.parts import acting_circuit, acting_network

NETWORK_KEYS = ("use_sde",)  # the hyperparameters that change a network
REPLAY_ALGORITHMS = ("dqn", "qrdqn", "sac", "td3", "ddpg", "tqc", "crossq")


class Size(NamedTuple):
    """A network's parameter counts. They are ``None`` if it cannot be built without running code that its run names.

    :param parameters: those of the Q-network, of the actor, or else of the whole policy, as on a model card.
    :param circuit_parameters: the circuit's weights among them.
    """

    parameters: int | None = None
    circuit_parameters: int | None = None


def network_size(config: RunConfig | None) -> Size:
    """Count the parameters of the network that ``config`` describes, by building it."""
    if config is None:
        return Size()
    config, _ = without_training_code(config)
    # Leave out what has no say in the network, so that all runs with this network share one cached count.
    hyperparams = {key: config.hyperparams[key] for key in NETWORK_KEYS if key in config.hyperparams}
    if config.algo in REPLAY_ALGORITHMS:
        hyperparams["buffer_size"] = 100
    network = replace(config, hyperparams=hyperparams, learner=None, n_envs=1, seed=None, steps=1, setting="", overrides={})
    return _cached_size(json.dumps(network.to_json(), default=str))


@lru_cache(maxsize=1024)
def _cached_size(config_json: str) -> Size:
    """The config comes as JSON, because the cache needs a key that can be hashed."""
    config = RunConfig.from_json(json.loads(config_json))
    # Building a model must neither warn nor use up the caller's random numbers.
    with warnings.catch_warnings(action="ignore"), th.random.fork_rng(devices=[]):
        try:
            config.env.require_registered()
            if foreign_code(config, config.env.packages) is not None:  # those packages count only if already imported
                return Size()
            with closing(config.env.make()) as env:
                model = build_model(validated(config), env, device="cpu", restoring=True)
        except (ValueError, MemoryError):
            return Size()
    layer = acting_circuit(model)
    parameters = sum(parameter.numel() for parameter in acting_network(model).parameters())
    return Size(parameters, 0 if layer is None else layer.weight.numel())
