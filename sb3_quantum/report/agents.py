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
from sb3_quantum.evaluation.trace import TracedStep, action_names, trace_episode

GRID = 41
PEAKS = 5
NEGLIGIBLE = 0.01  # the discount beyond which unplayed steps no longer matter to a return


@dataclass
class Surface:
    """Each action's Q over a grid of two features: ``q[i, j]`` belongs to ``x[i]`` and ``y[j]``."""

    features: tuple[int, int]
    actions: list[str]
    x: np.ndarray
    y: np.ndarray
    q: np.ndarray

    def table(self) -> pd.DataFrame:
        index = pd.MultiIndex.from_product([self.x, self.y], names=[f"feature_{number}" for number in self.features])
        return pd.DataFrame(self.q.reshape(len(index), -1), index, self.actions).reset_index()


@dataclass
class Forecast:
    """:param table: by step, the chosen action's Q, the reward and the discounted return. :param screens: PNGs by step."""

    table: pd.DataFrame
    screens: dict[int, bytes]


@th.no_grad()
def q_surface(
    model: BaseAlgorithm, *, wide: bool = False, seed: int = 0, episode: Sequence[TracedStep] | None = None
) -> Surface:
    """Vary two features, drawn from those that vary in one episode, with the rest at their means in it.

    :param wide: go far beyond the range seen: ten times, or until some latent has moved through a full turn.
    :param episode: one that has been played already.
    :raises ValueError: unless the model has one of this package's DQN policies, and two of its features vary.
    """
    network = getattr(model, "q_net", None)
    if not isinstance(network, HybridQNetwork):
        raise ValueError("The Q-value surface needs one of this package's DQN policies")
    features = np.array([moment.features for moment in episode or trace_episode(model, seed=seed, screens=False)])
    varying = np.flatnonzero(np.ptp(features, axis=0) > 0)
    if len(varying) < 2:
        raise ValueError("Fewer than two features vary in this episode: the network is dead")
    pair = np.random.default_rng(seed).choice(varying, 2, replace=False)
    trunk = network.q_net.trunk
    axes = []
    for feature in pair:
        low = features[:, feature].min()
        high = features[:, feature].max()
        reach = (high - low) / 2
        if wide:
            unit = th.zeros(2, features.shape[1], device=model.device)
            unit[1, feature] = 1
            slope = trunk.latent(unit).diff(dim=0).abs().max().item() * getattr(trunk.activation, "scale", 1)
            reach = max(10 * reach, math.pi / max(slope, 1e-6))
        axes.append((low + high) / 2 + np.linspace(-reach, reach, GRID))
    grid = np.tile(features.mean(axis=0), (GRID, GRID, 1))
    grid[..., pair[0]] = axes[0][:, None]
    grid[..., pair[1]] = axes[1]
    q = network.q_net(th.as_tensor(grid.reshape(GRID**2, -1), device=model.device)).cpu().numpy()
    q = q.reshape(GRID, GRID, -1) / Player(model).value_scale
    return Surface((int(pair[0]), int(pair[1])), action_names(model), axes[0], axes[1], q)


def q_versus_return(model: BaseAlgorithm, *, seed: int = 0, episode: Sequence[TracedStep] | None = None) -> Forecast:
    """One episode's predictions beside what came, in the learner's rewards and returns, without their scale.

    :param episode: one that has been played already. If it was cut short, the returns that depend on the rest are NaN.
    :raises ValueError: unless the model is a DQN or a QR-DQN.
    """
    episode = episode or list(trace_episode(model, seed=seed))
    if episode[0].q is None or not isinstance(model, OffPolicyAlgorithm):
        raise ValueError("Predicted Q-values need a DQN or QR-DQN agent")
    q = np.array([moment.q[moment.action] for moment in episode if moment.q is not None])
    rewards = np.array([moment.reward for moment in episode])
    by_round = getattr(model, "round_returns", False)
    starts = [step + 1 for step, moment in enumerate(episode[:-1]) if by_round and moment.round_over]
    returns = np.concatenate([lfilter([1], [1, -model.gamma], part[::-1])[::-1] for part in np.split(rewards, starts)])
    if not (episode[-1].episode_over or (by_round and episode[-1].round_over)):
        steps = np.arange(len(episode))
        returns[(steps >= max(starts, default=0)) & (model.gamma ** (len(episode) - steps) > NEGLIGIBLE)] = np.nan
    peaks, properties = find_peaks(q, prominence=0, distance=max(len(q) // (2 * PEAKS), 1))
    highest = sorted(peaks[np.argsort(-properties["prominences"])[:PEAKS]].tolist())
    screens = {step: screen for step in highest if (screen := episode[step].screen)}
    return Forecast(pd.DataFrame({"step": range(len(q)), "q": q, "reward": rewards, "return": returns}), screens)
