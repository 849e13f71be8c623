"""One episode, with what went on inside the network at each step."""

import io
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import torch as th
from PIL import Image
from qiskit import qasm3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from sb3_quantum.envs.describe import env_recipe
from sb3_quantum.envs.protocol import ROUND_OVER
from sb3_quantum.evaluation.player import MAX_EPISODE_LENGTH, Observation, Player
from sb3_quantum.networks.parts import acting_circuit, acting_network, acting_trunk
from sb3_quantum.quantum.layer import QuantumLayer


class RenderError(ValueError):
    """An env gives no images."""


@dataclass
class TracedStep:
    """One step of an episode. What the network does not have is ``None``.

    :param screen: the screen before the step, as a PNG.
    :param features: the encoder's output, (features,).
    :param q: the Q-values without the reward's scale, (actions,).
    :param z: each qubit's <Z> on the ideal simulator, (qubits,).
    :param action: the action that was taken.
    :param reward: the reward without its scale.
    :param round_over: whether the step ended a round of an Atari game, such as a rally or a life.
    :param episode_over: whether the step ended the episode.
    """

    screen: bytes | None
    features: np.ndarray | None
    q: np.ndarray | None
    z: np.ndarray | None
    action: np.ndarray
    reward: float
    round_over: bool
    episode_over: bool

    def image(self) -> Image.Image:
        """The decoded screen."""
        return Image.open(io.BytesIO(self.screen or b""))


def action_names(model: BaseAlgorithm) -> list[str]:
    """The names of an Atari game's actions, or else the numbers of discrete actions. Continuous actions have none."""
    with closing(env_recipe(model).make()) as env:
        if env.has_attr("get_action_meanings"):
            return env.env_method("get_action_meanings")[0]
    return [str(action) for action in range(getattr(model.action_space, "n", 0))]


@th.no_grad()
def q_values(model: BaseAlgorithm, observation: Observation) -> np.ndarray | None:
    """Compute the Q-values of a DQN, or the means of a QR-DQN's quantiles.

    :param model: any model.
    :param observation: one observation or a batch.
    :return: the Q-values, (batch, actions), or ``None`` for another algorithm.
    """
    batch, _ = model.policy.obs_to_tensor(observation)
    if hasattr(model, "quantile_net"):
        quantiles = model.quantile_net(batch)  # (batch, quantiles, actions)
        return quantiles.mean(dim=1).cpu().numpy()
    if hasattr(model, "q_net"):
        return model.q_net(batch).cpu().numpy()
    return None


def trace_episode(
    model: BaseAlgorithm, *, seed: int = 0, epsilon: float | None = None, protocol: str | None = None, screens: bool = True
) -> Iterator[TracedStep]:
    """Play one episode on a fresh copy of the model's env.

    :param model: a model that holds its env, as from ``load_agent``.
    :param seed: decides the episode.
    :param epsilon: the probability of a random action, as for ``evaluate``.
    :param protocol: the Atari protocol, as for ``evaluate``.
    :param screens: whether to render the env.
    :return: the steps, each played when it is asked for.
    :raises ValueError: if the env cannot be built again, or an argument is out of range or would be ignored.
    :raises RenderError: if ``screens`` are wanted, and the env cannot be rendered.
    """
    player = Player(model, epsilon, seed, protocol)
    z_layer = _z_layer(model)
    has_trunk = acting_trunk(model) is not None
    model.policy.set_training_mode(False)
    episode = player.new_episode(render_mode="rgb_array" if screens else None)
    with closing(episode.env):
        for _ in range(MAX_EPISODE_LENGTH):
            # Look into the network before the step. Each tensor is a batch of one.
            features, latents = _encode(model, episode.observation) if has_trunk else (None, None)
            q = q_values(model, episode.observation)
            screen = _render_png(episode.env, player.recipe.id) if screens else None

            # With shots, a second pass through the network could choose against the Q-values that are shown.
            greedy_action = player.choose([episode])[0] if q is None else q[0].argmax()
            action, reward, info = player.step(episode, greedy_action)
            episode_over = "episode" in info
            yield TracedStep(
                screen=screen,
                features=None if features is None else features[0].cpu().numpy(),
                q=None if q is None else q[0] / player.value_scale,
                z=None if z_layer is None or latents is None else z_layer(latents.cpu())[0].numpy(),
                action=action,
                reward=reward,
                round_over=info.get(ROUND_OVER, False),
                episode_over=episode_over,
            )
            if episode_over:
                return


def _z_layer(model: BaseAlgorithm) -> QuantumLayer | None:
    """An ideal copy of the agent's circuit that measures Z on each qubit, whatever observables the agent has."""
    layer = acting_circuit(model)
    if layer is None:
        return None
    with th.random.fork_rng(devices=[]):  # a new layer draws its initial weights
        z_layer = QuantumLayer(*layer.parametrized_circuit).requires_grad_(False)
    z_layer.load_state_dict(layer.state_dict())
    return z_layer


@th.no_grad()
def _encode(model: BaseAlgorithm, observation: Observation) -> tuple[th.Tensor, th.Tensor]:
    """The encoder's features, (batch, features), and the latents that go into the circuit, (batch, latents)."""
    network = acting_network(model)
    trunk = acting_trunk(model)
    assert trunk is not None
    # A QuantumFeaturesExtractor holds the trunk too, so take only its encoder.
    encoder = getattr(network.features_extractor, "encoder", network.features_extractor)
    batch, _ = model.policy.obs_to_tensor(observation)
    features = BasePolicy.extract_features(network, batch, encoder)
    return features, trunk.activation(trunk.latent(features))


def _render_png(env: VecEnv, env_id: str) -> bytes:
    if env.render_mode != "rgb_array":
        raise RenderError(f'The env {env_id} cannot be rendered: it does not take render_mode="rgb_array"')
    try:
        pixels = np.asarray(env.render())
    except (AssertionError, NotImplementedError, gym.error.Error) as error:  # Gymnasium's checks, or a missing package
        raise RenderError(f"The env {env_id} cannot be rendered: {str(error) or 'it has no render method'}") from error
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def to_qasm(model: BaseAlgorithm, observation: Observation) -> str:
    """Write an agent's circuit as OpenQASM 3, with its trained weights and the angles that one observation gives.

    :param model: a model with a circuit.
    :param observation: one observation of the model's env, with or without a batch axis.
    :return: the program. It has no measurements, and its comments list the observables that the head reads.
    :raises ValueError: if the agent has no circuit, or there are several observations.
    """
    layer = acting_circuit(model)
    if layer is None:
        raise ValueError("This agent has no circuit")
    model.policy.set_training_mode(False)
    _, latents = _encode(model, observation)
    if len(latents) != 1:
        raise ValueError(f"Give one observation, not {len(latents)}")

    program = qasm3.dumps(layer.bind(latents[0]))
    for index, observable in enumerate(layer.observables):
        terms = " + ".join(f"{coefficient.real:g} {pauli}" for pauli, coefficient in observable.to_list())
        program += f"// output {index} (qubit 0 is the last letter): {terms}\n"
    return program
