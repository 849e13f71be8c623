"""Estimates over seeds with 95% intervals, as Agarwal et al. recommend (2021, arXiv:2108.13264).

Scores are given as one number for each seed, or for several envs as a mapping from each env to its seeds' scores.
An interval is a stratified percentile bootstrap: each env's seeds are resampled with replacement, separately from
those of the other envs. The resampling is seeded, and the order of the scores does not matter.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

Scores: TypeAlias = ArrayLike | Mapping[str, ArrayLike]

RESAMPLES = 10_000
MIN_SEEDS = 3  # the widest interval of two seeds, from one to the other, holds the truth only half the time
ENOUGH_SEEDS = 10  # with fewer, the mean's 95% interval holds the truth less than 90% of the time
NUMBERS_AT_ONCE = 4_000_000  # bounds the memory of the resamples


class Estimate(NamedTuple):
    """A statistic over seeds, with its 95% interval.

    :param value: the statistic, or NaN if some env has no scores.
    :param low: the lower end of the interval, or NaN if there are fewer than three seeds.
    :param high: the upper end of the interval, or NaN likewise.
    :param seeds: the fewest seeds that any env, or either side of a comparison, has.
    """

    value: float
    low: float
    high: float
    seeds: int

    @property
    def too_few_seeds(self) -> bool:
        """Whether there are fewer than ten seeds, so that the interval is too narrow or missing."""
        return self.seeds < ENOUGH_SEEDS


def mean(scores: Scores) -> Estimate:
    """Estimate the mean over seeds. Several envs count equally, however many seeds each has.

    :param scores: one score for each seed, or a mapping from each env to those.
    :return: the mean with its interval.
    :raises ValueError: unless the scores are finite numbers, one for each seed.
    """
    return _bootstrap(_mean, _strata(scores))


def interquartile_mean(scores: Scores, resamples: int = RESAMPLES) -> Estimate:
    """Estimate the mean without the lowest and the highest quarter of the runs.

    A quarter is rounded down, as in ``scipy.stats.trim_mean``. The runs of several envs are pooled, so normalise their
    scores first. Envs count equally, however many seeds each has.

    :param scores: one score for each seed, or a mapping from each env to those.
    :param resamples: the number of bootstrap resamples.
    :return: the interquartile mean with its interval.
    :raises ValueError: unless the scores are finite numbers, one for each seed.
    """
    return _bootstrap(_interquartile_mean, _strata(scores), resamples)


def difference(scores: ArrayLike, baseline: ArrayLike) -> Estimate:
    """Estimate the difference between the mean scores of two settings on one env.

    :param scores: one score for each seed.
    :param baseline: the scores of the other setting, whose runs must be independent of the first's.
    :return: the mean of ``scores`` minus that of ``baseline``, with its interval.
    :raises ValueError: unless both are finite numbers, one for each seed.
    """
    return _bootstrap(lambda first, second: _mean(first) - _mean(second), [*_strata(scores), *_strata(baseline)])


def probability_of_improvement(scores: Scores, baseline: Scores) -> Estimate:
    """Estimate the probability that a run of one setting beats a run of another on the same env. A tie counts half.

    This is Mann and Whitney's U divided by the number of pairs, averaged over the envs. It needs no normalised scores.

    :param scores: one score for each seed, or a mapping from each env to those.
    :param baseline: the scores of the other setting, in the same form.
    :return: the probability that ``scores`` wins, with its interval.
    :raises ValueError: unless both have the same envs, with finite numbers, one for each seed.
    """
    envs = sorted(scores) if isinstance(scores, Mapping) else None
    baseline_envs = sorted(baseline) if isinstance(baseline, Mapping) else None
    if envs != baseline_envs:
        raise ValueError(f"Both sides must have the same envs, not {envs} and {baseline_envs}")
    strata = _strata(scores)
    baseline_strata = _strata(baseline)
    n_envs = len(strata)

    def probability(*samples: np.ndarray) -> np.ndarray:
        margins = []
        for first, second in zip(samples[:n_envs], samples[n_envs:], strict=True):
            # 1 for a win, 0 for a tie and -1 for a loss, (..., seeds, baseline's seeds).
            signs = np.sign(first[..., :, None] - second[..., None, :])
            margins.append(signs.mean(axis=(-2, -1)))
        return (1 + np.mean(margins, axis=0)) / 2

    n_pairs = sum(len(first) * len(second) for first, second in zip(strata, baseline_strata, strict=True))
    return _bootstrap(probability, [*strata, *baseline_strata], working_size=n_pairs)


def steps_to_threshold(steps: ArrayLike, reached: ArrayLike) -> Estimate:
    """Estimate the step by which half of all seeds reach a threshold, as the Kaplan-Meier median.

    A seed that stopped short of the threshold is censored: it counts as needing more steps than it took. Leaving it out
    would flatter an unreliable setting.

    :param steps: for each seed, the step at which it first reached the threshold, or else its last step.
    :param reached: for each seed, whether it reached the threshold.
    :return: the median step with its interval. Each of the three is infinite if it lies beyond the steps that were run.
    :raises ValueError: unless both have one finite entry for each seed.
    """
    times = _finite_vector(steps)
    events = _finite_vector(reached)
    if times.shape != events.shape:
        raise ValueError(f"There are {len(times)} steps, but {len(events)} entries in reached")
    n_seeds = len(times)
    order = np.lexsort((-events, times))  # at the same step, those that reached it come first
    times = times[order]
    events = events[order]

    # The bootstrap works on indices into `times`, because an infinite step would upset its percentiles.
    def median_index(indices: np.ndarray) -> np.ndarray:
        """The index of the median, or ``n_seeds`` if fewer than half of the seeds get there."""
        indices = np.sort(indices, axis=-1).astype(int)
        at_risk = np.arange(n_seeds, 0, -1)
        survival = np.cumprod(1 - events[indices] / at_risk, axis=-1)  # the share that is still short of the threshold
        return np.where(survival < 0.5 + 1e-9, indices, n_seeds).min(axis=-1).astype(float)

    def step_at(index: float) -> float:
        return math.nan if np.isnan(index) else float(np.append(times, np.inf)[int(index)])

    median = _bootstrap(median_index, [np.arange(n_seeds, dtype=float)])
    return Estimate(step_at(median.value), step_at(np.floor(median.low)), step_at(np.ceil(median.high)), n_seeds)


def _finite_vector(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, dtype=float)
    if array.ndim != 1 or not np.isfinite(array).all():
        raise ValueError(f"Give one finite number for each seed, or a mapping from envs to those, not {values!r:.80}")
    return array


def _strata(scores: Scores) -> list[np.ndarray]:
    """An array of scores for each env. Envs and scores are sorted, so that their order cannot change an interval."""
    by_env = [scores[env] for env in sorted(scores)] if isinstance(scores, Mapping) else [scores]
    return [np.sort(_finite_vector(values)) for values in by_env]


def _bootstrap(
    statistic: Callable[..., np.ndarray], samples: Sequence[np.ndarray], resamples: int = RESAMPLES, working_size: int = 0
) -> Estimate:
    """Bootstrap ``statistic``, which takes each sample as an argument and reduces its last axis.

    :param working_size: how many numbers the statistic holds at once for one resample, if more than the samples have.
    """
    seeds = min(map(len, samples), default=0)
    value = float(statistic(*samples)) if seeds else math.nan
    if seeds < MIN_SEEDS:
        return Estimate(value, math.nan, math.nan, seeds)
    numbers_per_resample = max(working_size, sum(map(len, samples)))
    low, high = stats.bootstrap(
        samples,
        lambda *drawn, axis: statistic(*drawn),  # SciPy passes whole batches to a function that takes `axis`
        n_resamples=resamples,
        batch=max(NUMBERS_AT_ONCE // numbers_per_resample, 1),
        method="percentile",
        rng=0,
    ).confidence_interval
    return Estimate(value, float(low), float(high), seeds)


def _mean(*samples: np.ndarray) -> np.ndarray:
    return np.mean([sample.mean(axis=-1) for sample in samples], axis=0)


def _interquartile_mean(*samples: np.ndarray) -> np.ndarray:
    pooled = np.concatenate(samples, axis=-1)  # (..., runs)
    n_runs = pooled.shape[-1]
    # Each env has the same total weight. A run weighs 1 if all envs have equally many seeds.
    env_weight = n_runs / len(samples)
    weights = np.concatenate([np.full(sample.shape[-1], env_weight / sample.shape[-1]) for sample in samples])

    # Lay the sorted runs end to end, each as long as its weight, and keep what lies between the two cuts.
    order = np.argsort(pooled, axis=-1)
    cut = n_runs // 4
    ends = np.cumsum(weights[order], axis=-1).clip(cut, n_runs - cut)
    kept_weights = np.diff(ends, axis=-1, prepend=cut)
    return (kept_weights * np.take_along_axis(pooled, order, axis=-1)).sum(axis=-1) / (n_runs - 2 * cut)
