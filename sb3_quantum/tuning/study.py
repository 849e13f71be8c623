"""A study's trials, in an Optuna journal that workers on several machines share through the file system.

A worker holds one lease for the trial that it trains. It takes a second lease, on the whole study, for the moment in which it
picks a trial, ends one, or writes the best setting.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import optuna
import yaml
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, Trial, TrialState, create_trial

from sb3_quantum import storage
from sb3_quantum.runs.lease import BusyError, Lease
from sb3_quantum.runs.task import Task
from sb3_quantum.tuning.plan import JOURNAL, Plan
from sb3_quantum.tuning.space import Param

STUDY_NAME = "sb3-quantum"
TRIALS_BEFORE_PRUNING = 4  # complete ones
# A trial fails once this many workers in a row were killed in it. One kill may be no fault of its values, as in a power cut.
MAX_KILLS = 2
# The user attribute that counts those kills. A worker adds 1 as it takes a trial, and resets it if it lives to give it back.
OPEN_CLAIMS = "open_claims"


class Study:
    """A study that is recorded in a folder.

    :param out: the study's folder.
    :raises ValueError: if it holds no study, or one of its files is damaged.
    """

    def __init__(self, out: Path) -> None:
        self.out = out
        self.plan = Plan.read(out)
        self.best_file = out / f"best_{self.plan.base.algo}.yml"  # load_setting infers the algorithm from the name
        self._study_lease = Lease(out)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        journal = str(out / JOURNAL)
        pruner = optuna.pruners.MedianPruner(TRIALS_BEFORE_PRUNING) if self.plan.prune else optuna.pruners.NopPruner()
        try:
            self._storage = JournalStorage(JournalFileBackend(journal, JournalFileOpenLock(journal)))
        except (ValueError, LookupError, TypeError, AssertionError) as error:
            raise ValueError(f"{journal} is damaged: {error}") from error
        if not self._storage.get_all_studies():  # create_study always adds to the journal, which a dry run must not
            optuna.create_study(storage=self._storage, study_name=STUDY_NAME, direction="maximize", load_if_exists=True)
        self._study = optuna.load_study(storage=self._storage, study_name=STUDY_NAME, pruner=pruner)

    def trials(self) -> list[FrozenTrial]:
        """Return the trials that have begun, in order, as the journal has them now."""
        return self._study.get_trials(deepcopy=False)

    def n_ended(self) -> int:
        """Return the number of trials that are complete, pruned or failed."""
        return sum(trial.state.is_finished() for trial in self.trials())

    def n_left(self) -> int:
        """Return the number of trials that have not ended, including those that have not begun."""
        return max(self.plan.n_trials, len(self.trials())) - self.n_ended()

    def best(self) -> FrozenTrial | None:
        """Return the first of the complete trials with the highest score, or ``None`` if none is complete."""
        complete = [trial for trial in self.trials() if trial.state == TrialState.COMPLETE]
        return max(complete, key=lambda trial: trial.value or 0.0, default=None)

    def state(self, trial: FrozenTrial) -> str:
        """Return a trial's state: ``running``, ``interrupted``, ``complete``, ``pruned`` or ``failed``."""
        if trial.state == TrialState.RUNNING:
            return "running" if self._trial_lease(trial.number).is_taken() else "interrupted"
        return "failed" if trial.state == TrialState.FAIL else trial.state.name.lower()

    def worker(self, index: int, memory: int) -> Task:
        """Describe a process that trains this study's trials until none is left.

        :param index: the worker's number, which names the folder for its log.
        :param memory: the bytes that it needs.
        :return: the task to launch.
        """
        return Task(["tune-worker", str(self.out.resolve())], self.out / "workers" / str(index), memory)

    def worker_folders(self) -> list[Path]:
        """Return the folders of all workers that were ever launched."""
        return list(self.out.glob("workers/*"))

    def _trial_lease(self, number: int) -> Lease:
        return Lease(self.out, marker=f".trial{number}.lease")

    @contextmanager
    def claimed(self) -> Iterator[Trial | None]:
        """Hold the next trial within a ``with`` block: one that was interrupted, or else a new one.

        :return: a context manager that gives the trial, or ``None`` if other workers hold all that are left.
        """
        with ExitStack() as leases:
            with self._study_lease.held(in_turn=True):
                trial = self._take_interrupted(leases) or self._take_new(leases)
            if trial is None:
                yield None
                return
            trial.set_user_attr(OPEN_CLAIMS, trial.user_attrs.get(OPEN_CLAIMS, 0) + 1)
            try:
                yield trial
            finally:
                if not self.trials()[trial.number].state.is_finished():
                    trial.set_user_attr(OPEN_CLAIMS, 0)

    def _take_interrupted(self, leases: ExitStack) -> Trial | None:
        """Return a trial that no worker holds any more, if there is one. Its lease is added to ``leases``.

        A trial that keeps getting its workers killed is marked as failed instead, or the study could never end.
        """
        for frozen in self.trials():
            if self.state(frozen) != "interrupted":
                continue
            try:
                leases.enter_context(self._trial_lease(frozen.number).held())
            except BusyError:  # it only seemed interrupted, as when this machine's clock is ahead of the file server's
                continue
            trial = self._live_trial(frozen.number)
            if trial.user_attrs.get(OPEN_CLAIMS, 0) < MAX_KILLS:
                return trial
            trial.set_user_attr("error", f"Its process was killed {MAX_KILLS} times in a row, perhaps for lack of memory")
            self._study.tell(trial, state=TrialState.FAIL)
        return None

    def _take_new(self, leases: ExitStack) -> Trial | None:
        """Begin a new trial, unless all have begun. Its lease is added to ``leases``."""
        trials = self.trials()
        number = len(trials)
        if number >= self.plan.n_trials:
            return None
        params = self._propose(trials) if trials else {}  # the first trial is the setting as it is
        distributions = {key: self.plan.space[key].distribution for key in params}
        self._study.add_trial(create_trial(state=TrialState.RUNNING, params=params, distributions=distributions))
        leases.enter_context(self._trial_lease(number).held())
        return self._live_trial(number)

    def _live_trial(self, number: int) -> Trial:
        """Return the object through which a running trial reports to the journal."""
        study_id = self._storage.get_study_id_from_name(STUDY_NAME)
        return Trial(self._study, self._storage.get_trial_id_from_study_id_trial_number(study_id, number))

    def _propose(self, trials: list[FrozenTrial]) -> dict[str, Param]:
        """Draw values that no trial has had. The same values and seeds would only give the same runs again."""
        space = self.plan.space
        distributions = {key: dimension.distribution for key, dimension in space.items()}

        # Seeding by the trial's number lets a resumed study continue as if it had never stopped.
        seed = len(trials)
        # The sampler works on a copy of the study in memory, so a repeat that it proposes leaves no trace in the journal.
        copy = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed, constant_liar=True))
        copy.add_trials(_as_evidence(trial) for trial in trials if trial.params)
        random_sampler = optuna.samplers.RandomSampler(seed)
        while True:
            drawn = copy.ask(distributions).params
            params = {key: space[key].rounded(param) for key, param in drawn.items()}
            if all(params != trial.params for trial in trials):
                return params
            copy.sampler = random_sampler  # TPE would keep proposing the same values

    def end(self, trial: Trial, state: TrialState, score: float | None = None) -> None:
        """Record how a trial has ended, and write the best setting so far.

        :param trial: a trial that this worker holds.
        :param state: ``COMPLETE``, ``PRUNED`` or ``FAIL``.
        :param score: the score of a complete trial.
        """
        with self._study_lease.held(in_turn=True):
            self._study.tell(trial, score, state)
        self.write_best()

    def write_best(self) -> None:
        """Write the whole setting of the best trial to ``best_file``, if a trial is complete."""
        with self._study_lease.held(in_turn=True):
            if (best := self.best()) is None:
                return
            config = self.plan.config(best.params)
            header = f"# Trial {best.number} of `sb3-quantum tune`, with a mean {self.plan.score} score of {best.value:.6g}.\n"
            section = {"n_timesteps": config.steps, **config.section()}
            with storage.replacing(self.best_file) as file:
                file.write((header + yaml.safe_dump({config.env.id: section}, sort_keys=False)).encode())


def _as_evidence(trial: FrozenTrial) -> FrozenTrial:
    """Show a failed trial to the sampler as pruned without a score, which ranks it last. The sampler would ignore it."""
    if trial.state != TrialState.FAIL:
        return trial
    return create_trial(state=TrialState.PRUNED, params=trial.params, distributions=trial.distributions)
