"""``init_from``: start a new network from the matching parts of a trained agent."""

import inspect
import re
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_quantum.networks.circuit_json import fingerprint
from sb3_quantum.networks.designs import CNN_LAYERS, LAYOUT_OPTIONS, MLP_LAYERS, PARTS, Design
from sb3_quantum.networks.own_circuit import stored_circuit
from sb3_quantum.networks.parts import copy_to_targets, is_weight
from sb3_quantum.plain import Options
from sb3_quantum.quantum.circuits import layered_circuit
from sb3_quantum.stored.exported import read_exported
from sb3_quantum.stored.sources import DESCRIPTION, locate
from sb3_quantum.stored.zips import ModelZip, latest_model

# Which part a state_dict's key belongs to, under any algorithm. The first match counts.
# The pattern's group is the tensor's name within the part, by which two networks are compared. For a head or a critic it
# includes the network's name, so that Q-values, logits and actions are never copied into one another.
PATTERNS = (
    ("critic", r"^((?:critic|value_net|mlp_extractor\.critic)\..+)"),
    ("latent", r"\.((?:latent|activation)\..+)"),
    ("circuit", r"\.core\.(.+)"),
    ("encoder", r"(?:^|\.)features_extractor\.(?:encoder\.)?(.+)"),
    ("head", r"((?:q_net|quantile_net)\.head\..+|^action_net\..+|^log_std$|^actor\..+)"),
)

Parts: TypeAlias = dict[str, dict[str, str]]  # part -> a tensor's name within the part -> its key in the state_dict


@dataclass(frozen=True)
class _Network:
    """What is compared of the new network and of the trained agent."""

    tensors: Mapping[str, th.Tensor]  # its state_dict
    options: Options  # its policy_kwargs
    own_circuit: Options | None  # the user's circuit as JSON data


def is_being_loaded() -> bool:
    """Whether SB3's ``load`` is building the policy, in which case ``init_from`` must not be read again.

    ``load`` passes the saved ``policy_kwargs`` as any new model would, so only the call stack tells the two apart.
    """
    load_code = inspect.unwrap(BaseAlgorithm.load).__code__
    return any(frame.f_code is load_code for frame, _ in traceback.walk_stack(None))


def take_parts(policy: BasePolicy, design: Design, options: Options) -> list[str]:
    """Copy into ``policy`` each part of ``design.init_from`` that has the same layers and shapes, and print which.

    :param policy: the new policy, which is changed in place.
    :param design: its design.
    :param options: the policy's ``policy_kwargs``.
    :return: the names of the parts that were copied.
    :raises ValueError: if the agent cannot be read, no part matches, or one of ``design.init_parts`` does not.
    """
    assert design.init_from is not None
    source = _read_agent(design.init_from)
    state = policy.state_dict()
    new = _Network(state, options, stored_circuit(state))
    new_parts = _by_part(new)
    source_parts = _by_part(source)

    # Choose the parts.
    matching = [part for part in new_parts if _shapes(new, new_parts[part]) == _shapes(source, source_parts.get(part, {}))]
    if "circuit" in matching and _core_traits(new) != _core_traits(source):
        matching.remove("circuit")
    taken = matching if design.init_parts is None else [part for part in PARTS if part in design.init_parts]
    mismatched = [part for part in taken if part not in matching]
    if mismatched or not taken:
        wanted = ", ".join(mismatched) or "any part"
        found = ", ".join(matching) or "none"
        raise ValueError(f"init_from: {design.init_from} does not match this network in {wanted}. Matching: {found}.")

    # Copy them. A tensor can have another key in the source, if that was trained by another algorithm.
    copied = {}
    for part in taken:
        for name, key in new_parts[part].items():
            copied[key] = source.tensors[source_parts[part][name]]
    policy.load_state_dict(copied, strict=False)
    copy_to_targets(policy)

    message = f"init_from {design.init_from}: took {', '.join(taken)}"
    untouched = [part for part in new_parts if part not in taken]
    if untouched:
        message += f"; new: {', '.join(untouched)}"
    print(message, flush=True)
    return taken


def _read_agent(source: str | Path) -> _Network:
    """Read an exported agent or an SB3 zip, without running any pickle."""
    path = locate(source)
    if (path / DESCRIPTION).exists():
        description, tensors = read_exported(path)
        agent = description["agent"]
        hyperparams = agent if description["format_version"] == 1 else agent.get("hyperparams", {})
        return _Network(tensors, hyperparams.get("policy_kwargs", {}), agent.get("circuit"))

    file = path if path.is_file() else latest_model(path)
    if file is None:
        raise ValueError(f"init_from: {source} holds no model")
    saved = ModelZip(file)
    tensors = saved.tensors()
    return _Network(tensors, saved.attribute("policy_kwargs") or {}, stored_circuit(tensors))


def _by_part(network: _Network) -> Parts:
    """Sort a network's weights into its parts. A part without weights is left out."""
    parts: Parts = {part: {} for part in PARTS}
    for key in filter(is_weight, network.tensors):
        for part, pattern in PATTERNS:
            if match := re.search(pattern, key):
                parts[part][match[1]] = key
                break
    return {part: keys for part, keys in parts.items() if keys}


def _shapes(network: _Network, keys: Mapping[str, str]) -> dict[str, th.Size]:
    """The shapes of one part's tensors, by their names within the part."""
    return {name: network.tensors[key].shape for name, key in keys.items()}


def _core_traits(network: _Network) -> list[object]:
    """What must be equal in two cores with as many weights, for each weight to keep its meaning."""
    options = network.options.get("features_extractor_kwargs") or network.options
    is_classical = bool(options.get("classical_core"))
    is_own = options.get("circuit") is not None or network.own_circuit is not None
    defaults = inspect.signature(layered_circuit).parameters
    layout = [str(options.get(name) or defaults[name].default).lower() for name in LAYOUT_OPTIONS]

    # In the built-in circuit, equal numbers of weights and of layers imply equal numbers of qubits.
    has_cnn = "encoder" in _by_part(network)  # no other encoder has weights
    n_layers = float(options.get("n_layers") or (CNN_LAYERS if has_cnn else MLP_LAYERS))
    gates = fingerprint(network.own_circuit) if is_own else n_layers
    return [is_classical, is_own, gates, *layout]
