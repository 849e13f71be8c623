"""What the measures need from a trained agent: its circuit, the circuit's inputs during an episode, and its head."""

from contextlib import closing
from copy import deepcopy

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import checks
from sb3_quantum.analysis.fourier import Head
from sb3_quantum.evaluation.player import MAX_EPISODE_LENGTH, Player
from sb3_quantum.networks.extractor import QuantumFeaturesExtractor
from sb3_quantum.networks.parts import VALUE_NETWORKS, acting_circuit, acting_network
from sb3_quantum.networks.policy import Body
from sb3_quantum.quantum.layer import QuantumLayer, made_ideal

STEPS = 3_000  # a game of Pong takes about 2,000


def circuit_of(model: BaseAlgorithm) -> QuantumLayer:
    """Find the circuit that chooses an agent's actions.

    :param model: an SB3 model.
    :return: the circuit's layer.
    :raises ValueError: if ``model`` is not a model, or has no circuit.
    """
    if not isinstance(model, BaseAlgorithm):
        raise ValueError(f"model must be an SB3 model, as load_agent returns one, not a {type(model).__name__}")
    layer = acting_circuit(model)
    if layer is None:
        raise ValueError("This agent has no circuit to inspect")
    return layer


def visited_latents(model: BaseAlgorithm, *, steps: int = STEPS, seed: int = 0) -> np.ndarray:
    """Play one episode, and record the circuit's inputs.

    The agent plays on a new copy of its env, with the ideal circuit and ``evaluate``'s default exploration rate.

    :param model: an agent, as ``load_agent`` returns it.
    :param steps: stop after this many steps, if the episode has not ended.
    :param seed: the episode's seed.
    :return: the inputs of the circuit that chooses the actions, at each step, ``(steps played, n_inputs)``.
    :raises ValueError: if the agent has no circuit, or its env cannot be made again.
    """
    layer = circuit_of(model)
    steps = checks.integer("steps", steps, maximum=MAX_EPISODE_LENGTH)
    player = Player(model, seed=seed)
    game = player.new_episode()
    latents: list[th.Tensor] = []
    recording = layer.register_forward_pre_hook(lambda _, arguments: latents.append(arguments[0].cpu()))
    with recording, closing(game.env), made_ideal(model):
        for _ in range(steps):
            _, _, info = player.step(game, player.choose([game])[0])
            if "episode" in info:
                break
    return th.cat(latents).numpy()


def q_head(model: BaseAlgorithm) -> Head | None:
    """Make a function from the circuit's outputs to the Q-values, in units of the game's unscaled score.

    :param model: an agent with a circuit.
    :return: an affine function on the CPU, from ``(B, n_outputs)`` to ``(B, n_actions)``. It is ``None`` if the agent has
        no Q-values, or has hidden layers after the circuit.
    """
    network = acting_network(model)
    body = next((getattr(network, name) for name in VALUE_NETWORKS if hasattr(network, name)), None)
    if isinstance(body, Body):
        head = body.head
    elif body is not None and len(body) == 1 and isinstance(network.features_extractor, QuantumFeaturesExtractor):
        head = body  # SB3's own Q-network, whose only layer is linear
    else:
        return None

    assert isinstance(model.action_space, spaces.Discrete)
    n_actions = int(model.action_space.n)
    scale = Player(model).value_scale
    cpu_head = deepcopy(head).to("cpu", th.float32)

    def q_values(outputs: th.Tensor) -> th.Tensor:
        # (B, n_quantiles, n_actions). Q is the mean of QR-DQN's quantiles, and DQN has just one.
        quantiles = cpu_head(outputs).unflatten(1, (-1, n_actions))
        return quantiles.mean(dim=1) / scale

    return q_values
