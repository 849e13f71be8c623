"""Wait for a job that may be billed, through lost connections, and cancel it if the user interrupts."""

import sys
import time
from typing import Literal

from qiskit.primitives import BasePrimitiveJob, PrimitiveResult

PAUSES = (1, 2, 4, 8, 15, 30, 60, 60, 60, 60)  # seconds, after requests that fail in a row


class JobError(RuntimeError):
    """A job gave no result."""


class JobFailedError(JobError):
    """The service says that a job has failed or was cancelled. Its own error is the cause of this one."""


def announce(message: str) -> None:
    """Print ``message`` about a billed job to standard error at once."""
    print(message, file=sys.stderr, flush=True)


def wait_for(job: BasePrimitiveJob) -> PrimitiveResult:
    """Return the job's result, however long it is queued.

    :raises JobFailedError: if it has ended without one.
    :raises JobError: if the service has not given it in five minutes of asking. The job is left as it is.
    """
    pauses = iter(PAUSES)
    state = None
    while True:
        try:
            return job.result()
        except Exception as error:  # providers raise all kinds, for a failed job as for a lost connection
            if state == "failed":  # known before this request, so the error is the job's own
                raise JobFailedError(f"Job {job.job_id()} ended without a result: {error}") from error
            state = _state(job)
            if state == "failed":  # this error may be the connection's, so ask once more for the job's own
                continue
            if state == "waiting":  # the connection is back
                pauses = iter(PAUSES)
            if (pause := next(pauses, None)) is None:
                raise JobError(
                    f"Cannot get the result of job {job.job_id()} ({type(error).__name__}: {error}). It was neither "
                    "cancelled nor sent again. Repeat the call to go on waiting for it."
                ) from error
            announce(f"No answer about job {job.job_id()} ({type(error).__name__}). Asking again in {pause} s.")
        time.sleep(pause)


def _state(job: BasePrimitiveJob) -> Literal["waiting", "done", "failed"] | None:
    """Ask for a job's state, and return ``None`` if the service does not answer."""
    try:
        if not job.in_final_state():
            return "waiting"
        return "done" if job.done() else "failed"
    except Exception:
        return None


def cancel(job: BasePrimitiveJob) -> bool:
    """Cancel a job, and say whether that worked. It does not if the job has just ended, or the service is away."""
    try:
        job.cancel()
        is_cancelled = job.cancelled()
    except Exception:
        is_cancelled = False
    announce(f"Job {job.job_id()} " + ("is cancelled." if is_cancelled else "could not be cancelled, and may be billed."))
    return is_cancelled
