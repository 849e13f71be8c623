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

EARLY_REVIEWS = (0.5, 0.75)  # the shares of its first run at which a trial can be pruned
CURVE_POINTS = 100


class Pruned(Stopped):
    """The trial has fallen behind the others."""


def work(out: Path, options: RunOptions) -> None:
    """Train trials of the study in ``out`` until other workers have all that are left.

    :raises ValueError: if there is no such study, or its experiment has changed.
    :raises Interrupted: on a signal, after a checkpoint. The next worker goes on with that trial.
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
    print(f"Trial {trial.number}: {study.plan.values(trial.params)}", flush=True)
    try:
        score = _train_seeds(study, trial, options)
    except Pruned:
        study.end(trial, TrialState.PRUNED)
    except (Interrupted, BusyError, OSError):
        raise  # no fault of the trial's values, so it stays open
    except Exception as error:  # the user's env or circuit can raise anything
        traceback.print_exc()
        trial.set_user_attr("error", str(error) or type(error).__name__)
        study.end(trial, TrialState.FAIL)
    else:
        study.end(trial, TrialState.COMPLETE, score)


def _train_seeds(study: Study, trial: Trial, options: RunOptions) -> float:
    """Return the mean score. Each run is trained in one piece, and so is the run that ``train`` would make."""
    plan = study.plan
    config = plan.config(trial.params)
    scores: list[float] = []
    for seed in plan.seeds:
        if scores:
            _review(trial, len(scores) * config.steps, float(np.mean(scores)))
        job = Job.under(study.out, replace(config, seed=seed))
        gc.collect()  # a model refers to itself, so only this frees the last run's replay buffer
        train(job.config, job.folder.path, options, None if scores else _early_reviewer(trial, job, plan.score))
        scores.append(run_score(job.folder.path, config.steps, plan.score))
        if math.isnan(scores[-1]):
            raise ValueError(f"No episode ended in {config.steps:,} steps, so there is no score")
        trial.set_user_attr("scores", list(scores))
    return float(np.mean(scores))


def _early_reviewer(trial: Trial, job: Job, kind: str) -> Progress:
    due = [int(share * job.config.steps) for share in EARLY_REVIEWS]

    def review(step: int, total: int, recent_score: float | None) -> None:
        while due and due[0] <= step < total:
            at = due.pop(0)
            _review(trial, at, run_score(job.folder.path, at, kind))

    return review


def _review(trial: Trial, steps: int, score: float) -> None:
    """:raises Pruned: if the trial is behind the median of the complete ones after as many ``steps``, over all seeds."""
    if math.isnan(score):
        return
    with warnings.catch_warnings(action="ignore"):  # that a resumed trial reports a step again
        trial.report(score, steps)
    if trial.should_prune():
        raise Pruned


def run_score(folder: Path, step: int, kind: str) -> float:
    """The ``"final"`` or ``"average"`` score of a run, up to ``step``; NaN if no episode had ended."""
    (run,) = find_runs([folder])
    end = min(step, run.step)  # a run that goes on is known up to its last episode
    if kind == "final":  # as in the report, a finished run counts the whole of its last rollout
        return score_at(run, run.step if run.state == "finished" else end)
    steps = np.linspace(0, step, CURVE_POINTS + 1)[1:]
    curve = without_nan(smoothed(run, np.minimum(steps, end)))
    return float(np.mean(curve)) if curve else math.nan
