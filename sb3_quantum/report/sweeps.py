"""Evaluate every run of a sweep."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import cast

import pandas as pd
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import checks, storage
from sb3_quantum.envs.recipe import PROTOCOLS
from sb3_quantum.evaluation import scores
from sb3_quantum.evaluation.player import Player
from sb3_quantum.hub.load import load_to_play
from sb3_quantum.plain import Options
from sb3_quantum.quantum.layer import quantum_layers, set_backend
from sb3_quantum.report.evaluations import setting_table
from sb3_quantum.report.stored_evaluations import EvaluationRow, StoredEvaluation, read_evaluations, rows_by_agent_path
from sb3_quantum.runs.results import Run, find_runs


@dataclass(frozen=True)
class SweepScores:
    """The result of :func:`evaluate_sweep`.

    :param table: as from ``evaluation_table``, for the conditions that were asked for.
    :param runs: all runs of the sweep.
    :param without_model: the runs that have saved no model yet.
    :param errors: a message for each run whose model did not load.
    """

    table: pd.DataFrame
    runs: Sequence[Run]
    without_model: Sequence[Run]
    errors: Sequence[str]


def evaluate_sweep(
    folder: str | Path,
    episodes: int = 10,
    *,
    protocols: Sequence[str] = (),
    conditions: Sequence[Options] = (),
    epsilon: float | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    trust_pickle: bool = False,
    gym_packages: Sequence[str] = (),
    progress: Callable[[int, int, str], None] | None = None,
) -> SweepScores:
    """Score the latest model of each run in a folder, on the same episodes, and store each result as it comes.

    A result that is stored already is not played again, so an interrupted call goes on where it stopped.

    :param folder: a folder with runs at any depth.
    :param episodes: the episodes for each run, protocol and condition.
    :param protocols: the protocols for the Atari games among the runs. The default is both ``"thesis"`` and ``"strict"``.
    :param conditions: for each row, the arguments of ``set_backend``, such as ``{"shots": 100}``. By default a circuit runs
        as its setting says. An agent without a circuit is scored once.
    :param epsilon: the probability of a random action, as for ``evaluate``.
    :param seed: decides the episodes.
    :param out: the folder for ``evaluations.jsonl``. By default each run has its own.
    :param trust_pickle: open SB3 zips as SB3 does. That can run any code.
    :param gym_packages: modules to import, which register the runs' envs.
    :param progress: called before each run with the number of runs done, their total and the run's name.
    :return: the ``table`` of :func:`evaluation_table`, all ``runs``, those ``without_model``, and the ``errors`` of those
        whose model did not load.
    :raises ValueError: if no run has a model, or an option is malformed or would be ignored.
    """
    protocols = [checks.choice("protocol", name, PROTOCOLS) for name in protocols]
    runs = [run for run in find_runs([folder]) if run.copy_of is None]
    with_model = [run for run in runs if run.has_model]
    if not with_model:
        raise ValueError(f"None of the {len(runs)} runs in {folder} has saved a model")
    if protocols and not any(run.config and run.config.env.is_atari for run in with_model):
        raise ValueError("A protocol is for Atari games, and this sweep has none")

    stored_rows = rows_by_agent_path(read_evaluations([folder if out is None else out]))
    results = []
    errors = []
    for done, run in enumerate(with_model):
        if progress is not None:
            progress(done, len(with_model), f"{run.label}, seed {run.seed}")
        try:
            model = load_to_play(run.path, trust_pickle=trust_pickle, gym_packages=gym_packages, device="auto")
        except ValueError as error:
            errors.append(str(error))
            continue

        player = Player(model, epsilon, seed)
        run_protocols = protocols if protocols and player.recipe.is_atari else scores.default_protocols(player.recipe)
        identity = _model_identity(model)
        for condition in _apply_each(model, conditions):
            for protocol in run_protocols:
                wanted = {**identity, **condition, "protocol": protocol, "epsilon": player.epsilon, "seed": seed}
                row = _find_row(stored_rows.get(run.path.resolve(), []), wanted, episodes)
                if row is None:
                    evaluation = scores.evaluate(model, episodes, protocol=protocol, epsilon=epsilon, seed=seed)
                    row = _store(evaluation, run, identity, out)
                results.append(StoredEvaluation(row, run.path.resolve()))
    if progress is not None:
        progress(len(with_model), len(with_model), "")
    without_model = [run for run in runs if not run.has_model]
    return SweepScores(setting_table(runs, results), runs, without_model, errors)


def _model_identity(model: BaseAlgorithm) -> dict[str, int]:
    """What tells a model from others of its folder. One that was trained anew there can have as many steps."""
    checksum = 0
    for parameter in model.policy.parameters():
        checksum = zlib.crc32(parameter.detach().cpu().numpy().tobytes(), checksum)
    return {"agent_step": model.num_timesteps, "weights_crc": checksum}


def _apply_each(model: BaseAlgorithm, conditions: Sequence[Options]) -> Iterator[Options]:
    """Apply each condition to ``model`` in turn, and yield the backend, noise and shots as a stored row has them."""
    if not (conditions and quantum_layers(model)):
        yield scores.current_condition(model)
        return
    # Try all first, so that a mistake in the last does not wait for the others' episodes.
    for condition in conditions:
        set_backend(model, **condition)
    for condition in conditions:
        set_backend(model, **condition)
        yield scores.current_condition(model)


def _find_row(rows: Sequence[EvaluationRow], wanted: Options, episodes: int) -> EvaluationRow | None:
    """The first row that has the ``wanted`` values and that many episodes."""
    for row in rows:
        played = len(row["scores"]) + row.get("copies", 0)
        if played == episodes and all(row.get(key) == value for key, value in wanted.items()):
            return row
    return None


def _store(evaluation: scores.Evaluation, run: Run, identity: Options, out: str | Path | None) -> EvaluationRow:
    row = {
        "format_version": scores.FORMAT_VERSION,
        "agent": str(run.path),
        "beside_agent": out is None,
        **identity,
        **asdict(evaluation),
    }
    storage.append_json_line(Path(run.path if out is None else out) / scores.FILE_NAME, row)
    return cast(EvaluationRow, row)
