"""One episode, with what went on inside the network at each step."""

import io
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from PIL import Image
from qiskit import QuantumCircuit, qasm3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_quantum.envs.describe import env_recipe
from sb3_quantum.envs.protocol import ROUND_OVER
from sb3_quantum.evaluation.player import LONGEST_EPISODE, Player
from sb3_quantum.networks.parts import acting_circuit, acting_network, acting_trunk
from sb3_quantum.quantum.layer import QuantumLayer


@dataclass
class TracedStep:
    """One step. What a network does not have is ``None``. Q-values and rewards are in the game's own points."""

    screen: bytes | None  # PNG
    features: np.ndarray | None
    q: np.ndarray | None
    z: np.ndarray | None  # each qubit's ideal <Z>
    action: np.ndarray
    reward: float
    round_over: bool
    episode_over: bool

    def image(self) -> Image.Image:
        return Image.open(io.BytesIO(self.screen or b""))


def action_names(model: BaseAlgorithm) -> list[str]:
    with closing(env_recipe(model).make()) as env:
        if env.has_attr("get_action_meanings"):
            return env.env_method("get_action_meanings")[0]
    return [str(action) for action in range(getattr(model.action_space, "n", 0))]


@th.no_grad()
def encode(model: BaseAlgorithm, observation: Any) -> tuple[th.Tensor, th.Tensor]:
    """The features and the latents of observations, for a model that has a trunk."""
    network = acting_network(model)
    trunk = acting_trunk(model)
    assert trunk is not None
    extractor = network.features_extractor
    features = BasePolicy.extract_features(
        network, model.policy.obs_to_tensor(observation)[0], getattr(extractor, "encoder", extractor)
    )
    return features, trunk.activation(trunk.latent(features))


@th.no_grad()
def q_values(model: BaseAlgorithm, observation: Any) -> np.ndarray | None:
    observations = model.policy.obs_to_tensor(observation)[0]
    if hasattr(model, "quantile_net"):
        return model.quantile_net(observations).mean(dim=1).cpu().numpy()
    return model.q_net(observations).cpu().numpy() if hasattr(model, "q_net") else None


def trace_episode(
    model: BaseAlgorithm, *, seed: int = 0, epsilon: float | None = None, protocol: str | None = None, screens: bool = True
) -> Iterator[TracedStep]:
    """Play one whole game on a fresh copy of the model's env, step by step."""
    player = Player(model, epsilon, seed, protocol)
    qubits = None
    if (circuit := acting_circuit(model)) is not None:
        with th.random.fork_rng(devices=[]):
            qubits = QuantumLayer(*circuit.parametrized_circuit).requires_grad_(False)
        qubits.load_state_dict(circuit.state_dict())
    model.policy.set_training_mode(False)
    game = player.new_episode(render_mode="rgb_array" if screens else None)
    with closing(game.env):
        for _ in range(LONGEST_EPISODE):
            features, latents = encode(model, game.observation) if acting_trunk(model) else (None, None)
            q = q_values(model, game.observation)
            screen = _png(game.env.render()) if screens else None
            action, reward, info = player.step(game, player.choose([game])[0] if q is None else q[0].argmax())
            yield TracedStep(
                screen,
                None if features is None else features[0].cpu().numpy(),
                None if q is None else q[0] / player.value_scale,
                None if qubits is None or latents is None else qubits(latents.cpu())[0].numpy(),
                action,
                reward,
                info.get(ROUND_OVER, False),
                "episode" in info,
            )
            if "episode" in info:
                return


def _png(pixels: Any) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def bound_circuit(model: BaseAlgorithm, observation: Any) -> QuantumCircuit:
    """The agent's circuit with its trained weights and the angles that one observation gives."""
    circuit = acting_circuit(model)
    if circuit is None:
        raise ValueError("This agent has no circuit")
    model.policy.set_training_mode(False)
    latents = encode(model, observation)[1]
    if len(latents) != 1:
        raise ValueError(f"Give one observation, not {len(latents)}")
    return circuit.bind(latents[0])


def to_qasm(model: BaseAlgorithm, observation: Any) -> str:
    """:func:`bound_circuit` as OpenQASM 3. It has no measurements; comments list the observables that the head reads."""
    text = qasm3.dumps(bound_circuit(model, observation))
    circuit = acting_circuit(model)
    assert circuit is not None
    sums = [" + ".join(f"{weight.real:g} {label}" for label, weight in op.to_list()) for op in circuit.observables]
    return text + "".join(f"// output {index} (qubit 0 is the last letter): {terms}\n" for index, terms in enumerate(sums))
