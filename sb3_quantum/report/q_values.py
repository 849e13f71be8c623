"""The analyses of a trained agent's Q-values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch as th
from scipy.signal import find_peaks, lfilter
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_quantum.dqn.policies import HybridQNetwork
from sb3_quantum.evaluation.player import Player
from sb3_quantum.evaluation.trace import RenderError, TracedStep, action_names, trace_episode
from sb3_quantum.networks.trunk import Trunk

GRID_POINTS = 41  # along each axis of a surface
PEAKS = 5  # of Q in an episode, whose screens are kept
NEGLIGIBLE_DISCOUNT = 0.01  # below this, the steps that were not played no longer matter to a return


@dataclass
class QSurface:
    """Each action's Q-value over a grid of two features.

    :param features: the indices of the two features in the encoder's output.
    :param actions: the actions' names.
    :param x: the values of the first feature.
    :param y: the values of the second feature.
    :param q: the Q-values, (x, y, actions).
    """

    features: tuple[int, int]
    actions: list[str]
    x: np.ndarray
    y: np.ndarray
    q: np.ndarray

    def table(self) -> pd.DataFrame:
        """A row for each point of the grid, with a column for each feature and each action."""
        index = pd.MultiIndex.from_product([self.x, self.y], names=[f"feature_{number}" for number in self.features])
        return pd.DataFrame(self.q.reshape(len(index), -1), index, self.actions).reset_index()


@dataclass
class QVersusReturn:
    """An episode's predicted Q-values beside the returns that followed.

    :param table: for each ``step``, the ``q`` of the action taken, the ``reward`` and the discounted ``return``.
    :param screens: by step, the screens at the most prominent peaks of Q, as PNGs.
    """

    table: pd.DataFrame
    screens: dict[int, bytes]


@th.no_grad()
def q_surface(
    model: BaseAlgorithm, *, wide: bool = False, seed: int = 0, episode: Sequence[TracedStep] | None = None
) -> QSurface:
    """Compute the Q-values over a grid of two of the encoder's features.

    The two are drawn at random from those that vary in one episode. All others stay at their means over that episode.

    :param model: a model that holds its env, as from ``load_agent``.
    :param wide: cover ten times the range that each feature has in the episode, or more if no latent would otherwise
        move through a full turn.
    :param seed: decides the episode and the two features.
    :param episode: the steps of an episode that has been played already.
    :return: the grid's axes ``x`` and ``y``, and ``q`` with the shape (x, y, actions). Its ``table()`` has the same by row.
    :raises ValueError: unless the model has one of this package's DQN policies, and two of its features vary.
    """
    network = getattr(model, "q_net", None)
    if not isinstance(network, HybridQNetwork):
        raise ValueError("The Q-value surface needs one of this package's DQN policies")
    steps = episode or trace_episode(model, seed=seed, screens=False)
    features = np.array([step.features for step in steps])  # (steps, features)
    varying = np.flatnonzero(np.ptp(features, axis=0) > 0)
    if len(varying) < 2:
        raise ValueError("Fewer than two features vary in this episode: the network is dead")
    first, second = np.random.default_rng(seed).choice(varying, 2, replace=False).tolist()

    def axis(feature: int) -> np.ndarray:
        low = features[:, feature].min()
        high = features[:, feature].max()
        radius = (high - low) / 2
        if wide:
            gradient = _largest_angle_gradient(network.q_net.trunk, feature, features.shape[1], model.device)
            radius = max(10 * radius, math.pi / max(gradient, 1e-6))
        return (low + high) / 2 + np.linspace(-radius, radius, GRID_POINTS)

    x = axis(first)
    y = axis(second)
    grid = np.tile(features.mean(axis=0), (GRID_POINTS, GRID_POINTS, 1))  # (x, y, features)
    grid[..., first] = x[:, None]
    grid[..., second] = y

    # `network.q_net` is the part after the encoder.
    batch = th.as_tensor(grid.reshape(GRID_POINTS**2, -1), device=model.device)
    q = network.q_net(batch).cpu().numpy().reshape(GRID_POINTS, GRID_POINTS, -1)
    return QSurface((first, second), action_names(model), x, y, q / Player(model).value_scale)


def _largest_angle_gradient(trunk: Trunk, feature: int, n_features: int, device: th.device) -> float:
    """By how much a unit step in one feature moves the latent that depends on it most."""
    before_and_after = th.zeros(2, n_features, device=device)
    before_and_after[1, feature] = 1
    change = trunk.latent(before_and_after).diff(dim=0)
    return change.abs().max().item() * getattr(trunk.activation, "scale", 1)


def q_versus_return(model: BaseAlgorithm, *, seed: int = 0, episode: Sequence[TracedStep] | None = None) -> QVersusReturn:
    """Compare the Q-values that an agent predicts in one episode with the discounted returns that follow.

    Rewards and returns are those that the learner saw, without the reward's scale. An agent that learnt with ``munchausen``
    predicts the return plus a term for its policy's entropy.

    :param model: a model that holds its env, as from ``load_agent``.
    :param seed: decides the episode.
    :param episode: the steps of an episode that has been played already. If it was cut short, the returns that depend on
        the rest are NaN.
    :return: a ``table`` with the columns ``step``, ``q``, ``reward`` and ``return``, and by step the ``screens`` at the five
        most prominent peaks of Q, as PNGs. An env that cannot be rendered gives no screens.
    :raises ValueError: unless the model is a DQN or a QR-DQN.
    """
    if not episode:
        try:
            episode = list(trace_episode(model, seed=seed))
        except RenderError:
            episode = list(trace_episode(model, seed=seed, screens=False))
    if episode[0].q is None or not isinstance(model, OffPolicyAlgorithm):
        raise ValueError("Predicted Q-values need a DQN or QR-DQN agent")
    q = np.array([step.q[step.action] for step in episode if step.q is not None])
    rewards = np.array([step.reward for step in episode])
    returns = _discounted_returns(episode, model.gamma, by_round=getattr(model, "round_returns", False))
    table = pd.DataFrame({"step": range(len(q)), "q": q, "reward": rewards, "return": returns})

    # The distance keeps the chosen peaks from crowding into one part of the episode.
    peaks, properties = find_peaks(q, prominence=0, distance=max(len(q) // (2 * PEAKS), 1))
    most_prominent = sorted(peaks[np.argsort(-properties["prominences"])[:PEAKS]].tolist())
    screens = {index: screen for index in most_prominent if (screen := episode[index].screen)}
    return QVersusReturn(table, screens)


def _discounted_returns(episode: Sequence[TracedStep], gamma: float, *, by_round: bool) -> np.ndarray:
    """Each step's return until the end of the episode, or with ``by_round`` until the end of its round."""
    rewards = np.array([step.reward for step in episode])
    round_starts = [index + 1 for index, step in enumerate(episode[:-1]) if by_round and step.round_over]
    # Run backwards in time, this filter is: return[t] = reward[t] + gamma * return[t + 1].
    returns = np.concatenate([lfilter([1], [1, -gamma], part[::-1])[::-1] for part in np.split(rewards, round_starts)])

    last = episode[-1]
    is_complete = last.episode_over or (by_round and last.round_over)
    if not is_complete:
        steps = np.arange(len(episode))
        in_last_round = steps >= max(round_starts, default=0)
        depends_on_rest = gamma ** (len(episode) - steps) > NEGLIGIBLE_DISCOUNT
        returns[in_last_round & depends_on_rest] = np.nan
    return returns
