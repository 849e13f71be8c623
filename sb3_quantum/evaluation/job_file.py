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
ROUNDING = 1e-4  # by which another machine's convolutions may change an angle


class JobFile(Receipts):
    """It holds what was asked, then the job's id as soon as there is one, and then its outputs.

    :raises ValueError: if ``path`` is another kind of file, or holds a job with another backend, shots or mitigation.
    """

    def __init__(self, path: Path, runner: Runner) -> None:
        super().__init__()
        self.path = path
        self.runner = runner
        level = getattr(getattr(runner.estimator, "options", None), "resilience_level", None)
        self.condition = {
            "backend": runner.name,
            "shots": runner.shots,
            "resilience_level": level if isinstance(level, int) else None,  # IBM's Estimators have a sentinel for "unset"
        }
        self._read()

    def _read(self) -> None:
        path = self.path
        self.content = storage.read_json(path) if path.exists() else {"format": FORMAT, "format_version": FORMAT_VERSION}
        if self.content.get("format") != FORMAT:
            raise ValueError(f"{path} is not a job's file, and will not be overwritten. Choose another file.")
        storage.check_version(path, self.content.get("format_version"), FORMAT_VERSION)
        for key, value in self.condition.items():
            self._require_same(key, self.content.get(key) == value)

    @property
    def is_paid(self) -> bool:
        """Whether it holds a job that has given its outputs, or still may."""
        return any(self.content.get(key) is not None for key in ("job_id", "outputs"))

    def outputs(self, layer: QuantumLayer, queue: JobQueue, inputs: th.Tensor) -> th.Tensor:
        """``layer(inputs)``: from the file, from the job that it names, or else from a new job through ``queue``.

        A local simulator always runs again: it is free, and its name does not tell its noise.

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
        with layer.made_ideal():
            ideal = layer(inputs)  # these tell circuits apart that have the same weights
        asked = {"weights": layer.weight.detach().numpy(), "inputs": inputs.numpy(), "ideal_outputs": ideal.numpy()}
        for key, values in asked.items():
            kept = self._array(key)
            self._require_same(key, kept.shape == values.shape and np.allclose(kept, values, rtol=0, atol=ROUNDING))
        if not self.is_paid:  # written first: a folder that cannot be written to must stop the job
            self.update(**self.condition, **{key: values.tolist() for key, values in asked.items()})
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
        self.content |= changes
        storage.write_json(self.path, self.content)

    def find(self, key: str) -> BasePrimitiveJob | None:
        job_id = self.content.get("job_id")
        return None if job_id is None else ibm.find_job(self.runner.backend, str(job_id))

    def note(self, key: str, job: BasePrimitiveJob | None) -> None:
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
