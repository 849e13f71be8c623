"""Send jobs to a backend, within a budget.

A job that could be billed is announced first. It is sent again only if the service reports a transient failure.
"""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch as th
from qiskit import QuantumCircuit
from qiskit.primitives import BaseEstimatorV2, BasePrimitiveJob, PrimitiveResult
from qiskit.primitives.containers import EstimatorPubLike, ObservablesArray
from qiskit.providers import BackendV2
from qiskit.quantum_info import SparsePauliOp

from sb3_quantum import checks
from sb3_quantum.quantum.backends import ibm
from sb3_quantum.quantum.backends.cost import SHOTS_PER_JOB, Cost
from sb3_quantum.quantum.backends.runner import DEFAULT_SHOTS, Runner
from sb3_quantum.quantum.backends.waiting import JobError, JobFailedError, announce, cancel, wait_for

DEFAULT_MAX_SHOTS = 10_000_000
DEFAULT_MAX_SECONDS = 180.0
ATTEMPTS = 3


class BudgetError(RuntimeError):
    """A call would cost more than remains of the budget. Nothing of it was sent."""


class Receipts:
    """The billed jobs of calls that have not returned. A call that is repeated collects them, and does not pay again."""

    def __init__(self) -> None:
        self._jobs: dict[str, BasePrimitiveJob | None] = {}

    def find(self, key: str) -> BasePrimitiveJob | None:
        """Return the job that was already sent for ``key``, if there is one."""
        return self._jobs.get(key)

    def note(self, key: str, job: BasePrimitiveJob | None) -> None:
        """Keep a job that was just sent. ``None`` says that it has ended without a result."""
        self._jobs[key] = job

    def settle(self, key: str) -> None:
        """Forget a job whose result the caller has received, so that the next such call gets fresh shots."""
        self._jobs.pop(key, None)


class JobQueue:
    """Sends every job that goes to a backend, and counts its cost. Layers that share a queue share its budget.

    By default local simulators have no budget, and anything else has 10 million shots and 180 seconds.

    :param backend: a backend, an Estimator V2, ``"aer"``, or a fake backend's name.
    :param shots: the shots of each circuit. By default, they are the Estimator's own or 4,096.
    :param max_shots: the most shots (circuits times shots each) that may ever be sent.
    :param max_seconds: the most time that may ever be billed. A job counts with IBM's estimate, or with what the
        service has billed for it if that is more.
    :raises ValueError: if the backend is unknown, or a budget is malformed.
    """

    # Older pickles lack these attributes, so they have defaults here, and two more below are made on first use.
    max_seconds: float | None = None
    seconds_spent = 0.0

    def __init__(
        self,
        backend: BackendV2 | BaseEstimatorV2 | str,
        shots: int | None = None,
        max_shots: int | None = None,
        max_seconds: float | None = None,
    ) -> None:
        self.runner = Runner(backend, shots)
        if self.runner.billable:
            max_shots = DEFAULT_MAX_SHOTS if max_shots is None else max_shots
            max_seconds = DEFAULT_MAX_SECONDS if max_seconds is None else max_seconds
        self.max_shots = None if max_shots is None else checks.integer("max_shots", max_shots, minimum=0)
        self.max_seconds = None if max_seconds is None else checks.number("max_seconds", max_seconds)
        self.shots_each = self.runner.shots or DEFAULT_SHOTS
        self.circuits_sent = 0
        self.shots_sent = 0

    @cached_property
    def receipts(self) -> Receipts:
        return Receipts()

    @cached_property
    def _open_bills(self) -> list[tuple[BasePrimitiveJob, Cost]]:
        """The jobs that count with their estimate, until the service says what it has billed."""
        return []

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """A copy of a layer, such as a target network's, shares the budget."""
        return self

    def __getstate__(self) -> dict[str, object]:
        if self.runner.billable:
            raise TypeError(f"A layer on {self.runner.name} cannot be pickled: it may hold credentials. Save its state_dict.")
        return self.__dict__

    @property
    def has_budget(self) -> bool:
        return self.max_shots is not None or self.max_seconds is not None

    def cost(self, n_rows: int, n_bases: int) -> Cost:
        """Compute the cost of one call of :meth:`run`.

        :param n_rows: the number of sets of parameter values.
        :param n_bases: the number of bases in which each is measured.
        :return: the jobs, circuits and shots that the call would send.
        :raises ValueError: if a single row has more shots than a job may.
        """
        n_jobs = math.ceil(n_rows / self._rows_per_job(n_rows, n_bases))
        n_circuits = n_rows * n_bases
        return Cost(n_jobs, n_circuits, n_circuits * self.shots_each)

    def _rows_per_job(self, n_rows: int, n_bases: int) -> int:
        shots_per_row = n_bases * self.shots_each
        if shots_per_row > SHOTS_PER_JOB:
            raise ValueError(
                f"{n_bases} circuits of {self.shots_each:,} shots exceed a job's limit of {SHOTS_PER_JOB:,} shots"
            )
        return max(n_rows, 1) if self.runner.exact else SHOTS_PER_JOB // shots_per_row

    def require_budget(self, cost: Cost, what: str = "This call") -> None:
        """Check that the budget has room for some jobs.

        :param cost: their cost.
        :param what: names them at the start of the error message.
        :raises BudgetError: if they cost more than remains.
        """
        self._count_bills()
        exceeded = {}  # for each option that is too low: what is left of it
        if self.max_shots is not None:
            shots_left = self.max_shots - self.shots_sent
            if cost.shots > shots_left:
                exceeded["max_shots"] = f"{shots_left:,} of {self.max_shots:,} shots"
        if self.max_seconds is not None:
            seconds_left = max(self.max_seconds - self.seconds_spent, 0)
            if cost.seconds > seconds_left:
                exceeded["max_seconds"] = f"{seconds_left:,.0f} of {self.max_seconds:,.0f} s"
        if exceeded:
            raise BudgetError(
                f"{what} needs {cost}, on {self.runner.name}. The budget has only {' and '.join(exceeded.values())} left. "
                f"Ask for less, or raise {' and '.join(exceeded)}."
            )

    def _count_bills(self) -> None:
        """Add the time that the service has billed beyond the estimates."""
        for job, estimate in list(self._open_bills):
            if billed := ibm.billed_seconds(job):
                self.seconds_spent += max(billed - estimate.seconds, 0)
                self._open_bills.remove((job, estimate))

    def run(
        self, circuit: QuantumCircuit, observables: Sequence[SparsePauliOp], values: np.ndarray, n_bases: int
    ) -> np.ndarray:
        """Estimate expectation values, in as few jobs as can hold them.

        :param circuit: a circuit that the backend can run. No other circuit on this queue may have its name.
        :param observables: what is measured, laid out as the circuit is.
        :param values: the values ``(n_rows, n_parameters)`` of the circuit's parameters.
        :param n_bases: the number of bases that the observables need. Each row takes one circuit for each.
        :return: the expectation values ``(n_rows, n_observables)``.
        :raises BudgetError: before the first job, if all of them together would exceed the budget.
        :raises JobError: if a job gives no result. Repeating the call does not pay again for those that did, or still may.
        """
        rows_per_job = self._rows_per_job(len(values), n_bases)
        observables_array = ObservablesArray(list(observables))

        # Split the rows into jobs. A job's key is made of the call and its first row, so a repeated call finds it again.
        call = f"{circuit.name}:{hashlib.sha256(values.tobytes()).hexdigest()}"
        parts = {f"{call}:{start}": values[start : start + rows_per_job] for start in range(0, len(values), rows_per_job)}
        unpaid = [self.cost(len(part), n_bases) for key, part in parts.items() if self.receipts.find(key) is None]
        self.require_budget(sum(unpaid, Cost()))

        results = [np.zeros((0, len(observables)))]  # the result of an empty batch
        for key, part in parts.items():
            pub = (circuit, observables_array, part[:, None])  # broadcasts to (rows, observables)
            cost = self.cost(len(part), n_bases)
            result = self._billed_result(pub, cost, key) if self.runner.billable else self._local_result(pub, cost)
            expectations = np.asarray(result[0].data.evs, dtype=float).reshape(len(part), len(observables))
            if not np.isfinite(expectations).all():
                self.receipts.note(key, None)
                raise JobError(f"A job on {self.runner.name} gave results that are not finite")
            results.append(expectations)
        for key in parts:
            self.receipts.settle(key)
        return np.concatenate(results)

    def _local_result(self, pub: EstimatorPubLike, cost: Cost) -> PrimitiveResult:
        job = self._submit(pub, cost)
        try:
            return job.result()
        except Exception as error:  # simulators raise all kinds
            raise JobError(f"A job on {self.runner.name} failed: {error}") from error

    def _billed_result(self, pub: EstimatorPubLike, cost: Cost, key: str) -> PrimitiveResult:
        """Get the result of a billed job, and send it again only if the service reports a transient failure."""
        for _ in range(ATTEMPTS - 1):
            try:
                return self._attempt(pub, cost, key)
            except JobFailedError as failure:
                if not ibm.is_transient(failure):
                    raise
                announce(f"{failure} That may pass, so the job is sent again.")
        return self._attempt(pub, cost, key)

    def _attempt(self, pub: EstimatorPubLike, cost: Cost, key: str) -> PrimitiveResult:
        """Send a job unless an earlier call already has, and wait for its result."""
        job = self.receipts.find(key)
        if job is None:
            self.require_budget(cost)
            announce(
                f"Sending to {self.runner.name}: {cost}. {self.seconds_spent:,.0f} of {self.max_seconds:,.0f} s are spent."
            )
            job = self._submit(pub, cost)
            if hasattr(job, "usage"):
                self._open_bills.append((job, cost))
        try:
            announce(f"Waiting for job {job.job_id()}. Ctrl-C cancels it.")
            self.receipts.note(key, job)
            return wait_for(job)
        except JobFailedError:
            self.receipts.note(key, None)
            raise
        except (KeyboardInterrupt, SystemExit):
            self.receipts.note(key, None if cancel(job) else job)
            raise

    def _submit(self, pub: EstimatorPubLike, cost: Cost) -> BasePrimitiveJob:
        """Count a job, and send it. If that fails, the service may still have taken it, so it counts and is not repeated."""
        self.circuits_sent += cost.circuits
        self.shots_sent += cost.shots
        self.seconds_spent += cost.seconds
        advice = " The service may have taken the job all the same: look at its list of jobs." if self.runner.billable else ""
        try:
            return self.runner.submit(pub, seed=int(th.randint(2**31, ())))
        except KeyboardInterrupt:
            announce(f"Stopped while a job was being sent to {self.runner.name}.{advice}")
            raise
        except Exception as error:  # providers raise all kinds
            raise JobError(f"Cannot send a job to {self.runner.name} ({error}).{advice}") from error
