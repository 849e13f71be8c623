"""Train a study's trials, one after another. Any number of these workers can share a study."""

import gc
import math
import traceback
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from optuna.trial import Trial, TrialState

from sb3_quantum.report.curves import score_at, smoothed, without_nan
from sb3_quantum.runs.interruption import Interrupted, Stopped, catching_signals
from sb3_quantum.runs.lease import BusyError
from sb3_quantum.runs.options import RunOptions
from sb3_quantum.runs.results import find_runs
from sb3_quantum.runs.supervisor import Progress
from sb3_quantum.runs.sweep import Job
from sb3_quantum.runs.train import require_device, train
from sb3_quantum.tuning.study import Study

EARLY_REVIEWS = (0.5, 0.75)  # the fractions of its first run at which a trial can be pruned
CURVE_POINTS = 100  # for the average height of a learning curve


class Pruned(Stopped):
    """The trial has fallen behind the others."""


def work(out: Path, options: RunOptions) -> None:
    """Train a study's trials, until other workers hold all that are left.

    :param out: the study's folder.
    :param options: how to run each trial.
    :raises ValueError: if there is no such study, or its experiment has changed.
    :raises Interrupted: on a signal, after a checkpoint. The next worker resumes that trial.
    """
    require_device(options.device)  # within a trial, this mistake would count against the trial's values
    with catching_signals() as signals:
        while not signals:
            study = Study(out)  # the user may since have asked for more trials
            study.plan.require_same_base()
            with study.claimed() as trial:
                if trial is None:
                    return
                _run_trial(study, trial, options)
    raise Interrupted(signals[0], "between two trials")


def _run_trial(study: Study, trial: Trial, options: RunOptions) -> None:
    """Train a trial, and record how it has ended."""
    print(f"Trial {trial.number}: {study.plan.values(trial.params)}", flush=True)
    try:
        score = _train_seeds(study, trial, options)
    except Pruned:
        study.end(trial, TrialState.PRUNED)
    except (Interrupted, BusyError, OSError):
        raise  # the trial's values are not the cause, so it stays open for the next worker
    except Exception as error:  # the user's env or circuit can raise anything
        traceback.print_exc()
        trial.set_user_attr("error", str(error) or type(error).__name__)
        study.end(trial, TrialState.FAIL)
    else:
        study.end(trial, TrialState.COMPLETE, score)


def _train_seeds(study: Study, trial: Trial, options: RunOptions) -> float:
    """Train one run for each seed, exactly as ``train`` would, and return their mean score."""
    plan = study.plan
    config = plan.config(trial.params)
    scores: list[float] = []
    for seed in plan.seeds:
        job = Job.under(study.out, replace(config, seed=seed))
        # A trial can be pruned within its first run, and after that between its runs.
        if scores:
            _review(trial, len(scores) * config.steps, float(np.mean(scores)))
        progress = None if scores else _early_reviewer(trial, job, plan.score)

        gc.collect()  # a model refers to itself, so only this frees the last run's replay buffer
        train(job.config, job.folder.path, options, progress)
        scores.append(run_score(job.folder.path, config.steps, plan.score))
        if math.isnan(scores[-1]):
            raise ValueError(f"No episode ended in {config.steps:,} steps, so there is no score")
        trial.set_user_attr("scores", list(scores))
    return float(np.mean(scores))


def _early_reviewer(trial: Trial, job: Job, kind: str) -> Progress:
    """Return a progress callback that reviews the trial at each of ``EARLY_REVIEWS``, by the score of that ``kind``."""
    review_steps = [int(fraction * job.config.steps) for fraction in EARLY_REVIEWS]

    def review(step: int, total: int, recent_score: float | None) -> None:
        while review_steps and review_steps[0] <= step < total:
            review_step = review_steps.pop(0)
            _review(trial, review_step, run_score(job.folder.path, review_step, kind))

    return review


def _review(trial: Trial, steps: int, score: float) -> None:
    """Report a trial's score so far to Optuna.

    :param steps: the steps that the trial has trained for, over all its seeds.
    :raises Pruned: if it is behind the median that the complete trials had after as many steps.
    """
    if math.isnan(score):
        return
    with warnings.catch_warnings(action="ignore"):  # Optuna warns when a resumed trial reports a step again
        trial.report(score, steps)
    if trial.should_prune():
        raise Pruned


def run_score(folder: Path, step: int, kind: str) -> float:
    """Score a run by its training episodes.

    :param folder: the run's folder.
    :param step: the step up to which it is scored.
    :param kind: ``"final"`` for the learning curve's value there, or ``"average"`` for its mean height until then.
    :return: the score, or NaN if no episode had ended.
    """
    (run,) = find_runs([folder])
    end = min(step, run.step)  # the curve of a run that is still training ends at its last episode
    if kind == "final":  # as in the report, a finished run counts the whole of its last rollout
        return score_at(run, run.step if run.state == "finished" else end)
    steps = np.linspace(0, step, CURVE_POINTS + 1)[1:]
    curve = without_nan(smoothed(run, np.minimum(steps, end)))
    return float(np.mean(curve)) if curve else math.nan
