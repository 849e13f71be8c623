"""All that is particular to IBM Quantum's service. ``qiskit-ibm-runtime`` is optional, so each function imports it."""

import re
from contextlib import suppress

from qiskit.primitives import BaseEstimatorV2, BasePrimitiveJob
from qiskit.primitives.containers import EstimatorPubLike
from qiskit.providers import BackendV2

PACKAGE = "qiskit_ibm_runtime."
# The failures of a job for which IBM's registry advises another try: quantum.cloud.ibm.com/docs/errors
TRANSIENT_CODES = ("1000", "1006", "1008", "1010", "1011", "5203")


def real_backend(name: str) -> BackendV2:
    """Connect to one of IBM's quantum computers, through the account that the user has saved.

    :param name: the backend's name, such as ``"ibm_kingston"``.
    :return: the backend. Jobs on it are billed.
    :raises ValueError: if there is no account, or it has no such backend.
    :raises ConnectionError: if the service does not answer.
    """
    try:
        import qiskit_ibm_runtime as runtime
    except ImportError as error:
        raise ValueError(f"{name} needs qiskit-ibm-runtime: install the extra `ibm`") from error
    from qiskit.providers import QiskitBackendNotFoundError

    try:
        return runtime.QiskitRuntimeService().backend(name)
    except (runtime.accounts.AccountsError, QiskitBackendNotFoundError) as error:
        raise ValueError(f"Cannot use {name}: {error} It takes an account from QiskitRuntimeService.save_account.") from error
    except Exception as error:  # the client passes on the errors of several HTTP libraries
        raise ConnectionError(f"Cannot reach IBM Quantum ({type(error).__name__}: {error})") from error


def estimator_on(backend: BackendV2) -> BaseEstimatorV2:
    """Build IBM's Estimator with error mitigation off, because that would take shots that no budget has counted."""
    from qiskit_ibm_runtime import EstimatorV2

    return EstimatorV2(mode=backend, options={"resilience_level": 0})


def find_job(backend: BackendV2 | None, job_id: str) -> BasePrimitiveJob:
    """Find a job that an earlier process has sent.

    :param backend: the backend that it was sent to.
    :param job_id: the id that the service gave it.
    :return: the job, which may still be queued.
    :raises ConnectionError: if the service does not give it, or is not IBM's.
    """
    try:
        return backend.service.job(job_id)  # type: ignore[union-attr]
    except Exception as error:  # the client passes on the errors of several HTTP libraries
        raise ConnectionError(f"Cannot find job {job_id} again ({type(error).__name__}: {error})") from error


def with_legal_angles(estimator: BaseEstimatorV2, pub: EstimatorPubLike) -> EstimatorPubLike:
    """Fold each RZZ into the calibrated range of 0 to π/2. The transpiler can do so only for angles that it knows."""
    from qiskit_ibm_runtime.transpiler.passes.basis.fold_rzz_angle import convert_to_rzz_valid_pub

    return convert_to_rzz_valid_pub(estimator, pub)


def is_transient(failure: BaseException) -> bool:
    """Whether the error with which a job ended says that the same job may well succeed."""
    match = re.search(r"Error code (\d+); (temporary)?", str(failure), re.IGNORECASE)
    if match is None:
        return False
    code, says_temporary = match.groups()
    return code in TRANSIENT_CODES or says_temporary is not None


def billed_seconds(job: BasePrimitiveJob) -> float:
    """What the service has billed for a job; 0 if it does not say. IBM says so only some time after the job's end."""
    with suppress(Exception):  # after a lost request, the next call asks again
        return float(job.usage())
    return 0.0
