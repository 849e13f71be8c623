"""One job of ``compare_on_backend`` on disk, so that no crash or lost connection makes anyone pay for it twice."""

from pathlib import Path

import numpy as np
import torch as th
from filelock import FileLock, Timeout
from qiskit.primitives import BasePrimitiveJob

from sb3_quantum import storage
from sb3_quantum.quantum.backends import ibm
from sb3_quantum.quantum.backends.jobs import JobQueue, Receipts
from sb3_quantum.quantum.backends.runner import Runner
from sb3_quantum.quantum.backends.waiting import announce
from sb3_quantum.quantum.layer import QuantumLayer

FORMAT = "sb3-quantum job"
FORMAT_VERSION = 1
TOLERANCE = 1e-4  # how much the rounding in another machine's convolutions may change an angle


class JobFile(Receipts):
    """A JSON file with what was asked of a backend, then the job's id as soon as there is one, and then its outputs.

    :param path: the file, which need not exist yet.
    :param runner: what sends the circuits to the backend.
    :raises ValueError: if ``path`` is another kind of file, or holds a job with another backend, shots or mitigation.
    """

    def __init__(self, path: Path, runner: Runner) -> None:
        super().__init__()
        self.path = path
        self.runner = runner
        options = getattr(runner.estimator, "options", None)
        level = getattr(options, "resilience_level", None)
        self.condition = {
            "backend": runner.name,
            "shots": runner.shots,
            "resilience_level": level if isinstance(level, int) else None,  # IBM's Estimators have a sentinel for "unset"
        }
        self._read()

    def _read(self) -> None:
        """Load the file, and check that any job in it ran under the same condition."""
        path = self.path
        self.content = storage.read_json(path) if path.exists() else {"format": FORMAT, "format_version": FORMAT_VERSION}
        if self.content.get("format") != FORMAT:
            raise ValueError(f"{path} is not a job's file, and will not be overwritten. Choose another file.")
        storage.check_version(path, self.content.get("format_version"), FORMAT_VERSION)
        for key, value in self.condition.items():
            self._require_same(key, self.content.get(key) == value)

    @property
    def is_paid(self) -> bool:
        """Whether the file holds a job that has given its outputs, or still may."""
        return any(self.content.get(key) is not None for key in ("job_id", "outputs"))

    def outputs(self, layer: QuantumLayer, queue: JobQueue, inputs: th.Tensor) -> th.Tensor:
        """Get ``layer(inputs)`` from the file, from the job that the file names, or else from a new job.

        A local simulator always runs again: it is free, and its name does not tell its noise.

        :param layer: the circuit, set to run through ``queue``.
        :param queue: the queue that sends a new job. It records the job's id in this file.
        :param inputs: the circuit's inputs, (states, inputs).
        :return: the circuit's outputs, (states, observables).
        :raises ValueError: if the file's job is for other inputs, weights or another circuit, or another process has it.
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=0):
                self._read()  # another process may have sent a job while the games were played
                return self._outputs(layer, queue, inputs)
        except Timeout:
            raise ValueError(f"Another process has a job in {self.path}. Wait for it, or choose another file.") from None

    def _outputs(self, layer: QuantumLayer, queue: JobQueue, inputs: th.Tensor) -> th.Tensor:
        # The ideal outputs tell apart two circuits that have the same weights.
        with layer.made_ideal():
            ideal_outputs = layer(inputs)
        request = {"weights": layer.weight.detach().numpy(), "inputs": inputs.numpy(), "ideal_outputs": ideal_outputs.numpy()}
        for key, values in request.items():
            stored = self._array(key)
            self._require_same(key, stored.shape == values.shape and np.allclose(stored, values, rtol=0, atol=TOLERANCE))

        # Write before sending, so that a folder that cannot be written to stops the job.
        if not self.is_paid:
            self.update(**self.condition, **{key: values.tolist() for key, values in request.items()})
        if self.content.get("outputs") is None or not self.runner.billable:
            queue.receipts = self
            self.update(outputs=layer(inputs).tolist())
        else:
            announce(f"Nothing is sent: {self.path} holds this job's results. For fresh shots, choose another file.")

        outputs = self._array("outputs")
        if outputs.shape != (len(inputs), *layer.output_shape) or not np.isfinite(outputs).all():
            raise ValueError(f"{self.path} is damaged: its outputs do not fit its inputs")
        return th.from_numpy(outputs)

    def update(self, **changes: object) -> None:
        """Set these keys, and write the file."""
        self.content |= changes
        storage.write_json(self.path, self.content)

    def find(self, key: str) -> BasePrimitiveJob | None:
        """The job that was already sent, if any. The file holds only one, so ``key`` does not matter."""
        job_id = self.content.get("job_id")
        return None if job_id is None else ibm.find_job(self.runner.backend, str(job_id))

    def note(self, key: str, job: BasePrimitiveJob | None) -> None:
        """Record a job that was just sent, or with ``None`` that it has ended without a result."""
        self.update(job_id=None if job is None else job.job_id())

    def _array(self, key: str) -> np.ndarray:
        try:
            return np.array(self.content.get(key), dtype=float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.path} is damaged: its {key} are not a table of numbers") from error

    def _require_same(self, what: str, is_same: bool) -> None:
        if self.is_paid and not is_same:
            raise ValueError(
                f"{self.path} holds a job that differs in its {what}, and will not be overwritten. Repeat the call that "
                "made it, or choose another file."
            )
