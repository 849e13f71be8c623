"""Human-normalised Atari scores. ``atari_scores.csv`` has the figures and their source."""

import math
from functools import cache
from pathlib import Path

import gymnasium as gym
import pandas as pd

from sb3_quantum.envs.make import is_atari


@cache
def _table() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("atari_scores.csv"), comment="#", index_col="game")


def reference_scores(env_id: str) -> tuple[float, float] | None:
    """A random agent's score and a human's, or ``None`` unless ``env_id`` is one of the 57 Atari games that have them."""
    game = gym.spec(env_id).kwargs.get("game") if is_atari(env_id) else None
    if game not in _table().index:
        return None
    random, human = _table().loc[game]
    return float(random), float(human)


def human_normalized(env_id: str, score: float) -> float:
    """Put an Atari score on the scale on which a random agent has 0 and a human tester has 1.

    :param env_id: the game's id, such as ``PongNoFrameskip-v4`` or ``ALE/Pong-v5``.
    :param score: a raw score.
    :return: (score - random) / (human - random).
    :raises ValueError: unless the env is one of the 57 games.
    """
    if (scores := reference_scores(env_id)) is None:
        raise ValueError(f"{env_id} is not one of the 57 Atari games that have a human's score")
    random, human = scores
    return (score - random) / (human - random)


def human_normalized_or_nan(env_id: str, score: float) -> float:
    """:func:`human_normalized` for a column of a table, with NaN for any other env."""
    return human_normalized(env_id, score) if reference_scores(env_id) else math.nan
