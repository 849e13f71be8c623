"""The exported format: ``agent.json`` and ``model.safetensors``. ``docs/formats.md`` describes it."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import storage
from sb3_quantum.config.names import TAKEOVER
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.dqn.options import OPTIONS
from sb3_quantum.envs.protocol import FRAME_STACK
from sb3_quantum.envs.recipe import ATARI_PROTOCOL, ATARI_WRAPPER
from sb3_quantum.evaluation.scores import Evaluation
from sb3_quantum.finite import require_finite
from sb3_quantum.hub.rebuild import MAX_REASON_LENGTH, StoredAgent, agent_tensors
from sb3_quantum.networks.circuit_json import circuit_from_version_1, require_within_limits
from sb3_quantum.plain import Options
from sb3_quantum.stored.exported import FORMAT, FORMAT_VERSION, Description, read_exported
from sb3_quantum.stored.sources import DESCRIPTION, WEIGHTS


def write_agent(model: BaseAlgorithm, config: RunConfig, folder: Path, evaluations: Sequence[Evaluation] = ()) -> None:
    """Write an agent's two files.

    :param model: a model that holds its env.
    :param config: its experiment.
    :param folder: where to write. Earlier files of these names are replaced.
    :param evaluations: scores to record in the description.
    """
    require_finite(model)
    weights = safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in agent_tensors(model).items()})
    with storage.replacing(folder / WEIGHTS) as file:
        file.write(weights)
    description = Description(
        format=FORMAT,
        format_version=FORMAT_VERSION,
        sha256=hashlib.sha256(weights).hexdigest(),
        versions=storage.versions(),
        evaluations=[asdict(evaluation) for evaluation in evaluations],
        agent={"exploration_rate": getattr(model, "exploration_rate", None), **config.to_json()},
    )
    storage.write_json(folder / DESCRIPTION, description)


def read_agent(folder: Path) -> StoredAgent:
    """Read an exported agent, without building its model.

    :param folder: the folder with ``agent.json`` and ``model.safetensors``.
    :return: its experiment and its tensors.
    :raises ValueError: if it is damaged, beyond the limits, or newer than this release.
    """
    description, tensors = read_exported(folder)
    agent = description["agent"]
    try:
        experiment = _from_version_1(agent) if description["format_version"] == 1 else agent
        # Check the size of a circuit before the config copies it.
        if isinstance(experiment.get("circuit"), dict):
            require_within_limits(experiment["circuit"])
        config = RunConfig.from_json(experiment)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise ValueError(
            f"{folder / DESCRIPTION} is damaged ({type(error).__name__}: {error!s:.{MAX_REASON_LENGTH}})"
        ) from error
    return StoredAgent(folder, config, tensors, agent.get("exploration_rate"))


def _from_version_1(agent: Options) -> Options:
    """Convert the experiment of format version 1 to what ``RunConfig.from_json`` reads."""
    # Version 1 kept the learner's options among the hyperparameters.
    hyperparams = dict(agent["hyperparams"])
    learner = {key: hyperparams.pop(key) for key in OPTIONS if key in hyperparams}

    # It named one of three kinds of preprocessing, where the wrappers are now listed.
    env = agent["env"]
    wrappers_by_kind = {"thesis": [{ATARI_PROTOCOL: env.get("rules")}], "sb3": [ATARI_WRAPPER], "none": []}
    wrappers = wrappers_by_kind[env["preprocessing"]]

    # It kept the user's own circuit among the policy's arguments.
    policy_kwargs = dict(agent["policy_kwargs"])
    circuit = policy_kwargs.pop("circuit", None)

    section = hyperparams | {
        "policy": agent["policy"],
        "policy_kwargs": policy_kwargs,
        "callback": [{TAKEOVER: learner}] if learner else [],
        "env_kwargs": env.get("kwargs"),
        "env_wrapper": wrappers,
        "frame_stack": FRAME_STACK if wrappers else None,
    }
    return {
        "setting": "",
        "overrides": {},
        "algo": agent["algo"],
        "env": env["id"],
        "seed": None,
        "steps": agent["steps"],
        "hyperparams": section,
        "circuit": circuit and circuit_from_version_1(circuit),
    }
