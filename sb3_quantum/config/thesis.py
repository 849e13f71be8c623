"""The thesis's sixteen settings and its results. The YAML files, the sweep preset and the report all take them from here."""

from typing import NamedTuple

PONG = "PongNoFrameskip-v4"
BREAKOUT = "BreakoutNoFrameskip-v4"
STEPS = 2_500_000
STEPS_PER_UPDATE = 4  # the thesis's plots say "steps", and its code logs updates


class Setting(NamedTuple):
    """One of the thesis's settings, by what sets it apart from the others."""

    network: str  # hybrid, classical or nature
    size: int  # the number of qubits, and of layers; the classical bottleneck has size**2 units
    head_lr: float
    reward_scale: int
    breakout: str  # the final score, as the thesis's text gives it
    seeds: int = 5
    latent_activation: str = "identity"


SETTINGS = {
    "hybrid": Setting("hybrid", 4, 2.5e-4, 1, "a little over 80"),
    "hybrid_1": Setting("hybrid", 4, 2.5e-4, 1, "below hybrid", latent_activation="pi_tanh"),
    "hybrid_2a": Setting("hybrid", 4, 2.5e-3, 1, "no gain on hybrid", seeds=3),
    "hybrid_2b": Setting("hybrid", 4, 2.5e-3, 10, "no gain on hybrid", seeds=3),
    "hybrid_2c": Setting("hybrid", 4, 2.5e-2, 10, "near 120", seeds=3),
    "hybrid_2d": Setting("hybrid", 4, 2.5e-2, 100, "above hybrid, below 2c", seeds=3),
    "hybrid_2e": Setting("hybrid", 4, 2.5e-1, 10, "above hybrid, below 2c", seeds=3),
    "hybrid_2f": Setting("hybrid", 4, 2.5e-1, 100, "near 120", seeds=3),
    "hybrid_3a": Setting("hybrid", 6, 2.5e-4, 1, "over 100"),
    "hybrid_3b": Setting("hybrid", 6, 2.5e-2, 10, "not stated"),
    "hybrid_3c": Setting("hybrid", 6, 2.5e-1, 100, "almost 150"),
    "classical": Setting("classical", 4, 2.5e-4, 1, "over 120"),
    "classical_1a": Setting("classical", 4, 2.5e-2, 10, "about 120"),
    "classical_1b": Setting("classical", 4, 2.5e-1, 100, "about 120"),
    "classical_2": Setting("classical", 6, 2.5e-4, 1, "above classical"),
    "nature": Setting("nature", 0, 2.5e-4, 1, "far above all"),
}


class PongResult(NamedTuple):
    """The thesis's result for one setting on Pong."""

    learned: int  # the number of runs that reached a score of about 20
    runs: int
    reached_by: int  # the point on the thesis's x axis by which they had


PONG_RESULTS = {
    "hybrid": PongResult(4, 5, 400_000),
    "classical": PongResult(4, 11, STEPS),
    "nature": PongResult(4, 5, 200_000),
}


def published(setting: str, env_id: str) -> tuple[str, int] | None:
    """Look up the result that the thesis reports.

    :param setting: the setting's name.
    :param env_id: the env's id.
    :return: the score in words, and the point on the thesis's x axis that it belongs to. ``None`` if it reports none.
    """
    if env_id == BREAKOUT and setting in SETTINGS:
        return SETTINGS[setting].breakout, STEPS
    if env_id == PONG and setting in PONG_RESULTS:
        result = PONG_RESULTS[setting]
        return f"about 20, in {result.learned} of {result.runs} runs", result.reached_by
    return None
