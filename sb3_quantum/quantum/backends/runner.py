"""Find a Qiskit backend by name, transpile for it, and choose an Estimator that really samples."""

import copy
from collections.abc import Sequence
from typing import Any

from qiskit import QuantumCircuit, transpile
from qiskit.primitives import BackendEstimatorV2, BaseEstimatorV2, BasePrimitiveJob, StatevectorEstimator
from qiskit.primitives.containers import EstimatorPubLike
from qiskit.providers import BackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import TranspilerError

from sb3_quantum import checks
from sb3_quantum.quantum.backends import ibm

DEFAULT_SHOTS = 4096  # Qiskit's default precision, 1/64
LOCAL_PACKAGES = (
    "qiskit_aer.",
    "qiskit_ibm_runtime.fake_provider.",
    "qiskit.providers.fake_provider.",
    "qiskit.providers.basic_provider.",
)


def named_backend(name: str) -> BackendV2:
    """``"aer"``, or one of IBM's fake devices, such as ``"fake_manila"`` or ``"FakeManilaV2"``."""
    if name.lower() == "aer":
        from qiskit_aer import AerSimulator

        return AerSimulator()
    try:
        from qiskit_ibm_runtime import fake_provider
    except ImportError as error:
        raise ValueError(
            f"Unknown backend {name!r}. Without qiskit-ibm-runtime (the extra `ibm`), the only name is 'aer'."
        ) from error
    classes = {title: kind for title, kind in vars(fake_provider).items() if getattr(kind, "backend_name", None)}
    by_name = {kind.backend_name: kind for kind in classes.values()}
    known = by_name | {title.lower(): kind for title, kind in classes.items()}
    if name.lower() not in known:
        raise ValueError(
            f"Unknown backend {name!r}. {checks.suggest(name.lower(), ['aer', *by_name])} "
            "For a real backend, use `sb3-quantum hardware`, or pass the object to set_backend."
        )
    return known[name.lower()]()


def transpile_once(
    circuit: QuantumCircuit, observables: Sequence[SparsePauliOp], **target: Any
) -> tuple[QuantumCircuit, list[SparsePauliOp]]:
    """Transpile reproducibly, and move the observables to the qubits on which the state ends up.

    :raises ValueError: if the circuit does not fit the target, as when it is too wide.
    """
    if circuit.layout is not None:  # the user has transpiled it, and its observables are on physical qubits
        target |= {"initial_layout": list(range(circuit.num_qubits)), "optimization_level": 0}
        circuit = QuantumCircuit(circuit.num_qubits).compose(circuit)
    try:
        device = transpile(circuit, seed_transpiler=0, **({"optimization_level": 2} | target))
    except TranspilerError as error:
        name = target["backend"].name if "backend" in target else f"the gates {', '.join(target['basis_gates'])}"
        raise ValueError(f"The circuit cannot be transpiled for {name}: {error.message}") from error
    return device, [observable.apply_layout(device.layout) for observable in observables]


def _comes_from(thing: object, packages: tuple[str, ...] | str) -> bool:
    return any(f"{kind.__module__}.".startswith(packages) for kind in type(thing).__mro__)


class Runner:
    """What a user's ``backend`` and ``shots`` mean: the device to transpile for, and the Estimator to call.

    ``StatevectorEstimator`` and Aer's Estimator imitate shots with Gaussian noise, and Aer's ignores readout error.
    Where that matters they are replaced by ``BackendEstimatorV2`` on the same simulator, which samples.
    """

    def __init__(self, backend: BackendV2 | BaseEstimatorV2 | str, shots: int | None) -> None:
        given: Any = named_backend(backend) if isinstance(backend, str) else backend
        self.backend: BackendV2 | None = None
        self.estimator = given
        exact = False
        if isinstance(given, BackendV2):
            self.backend = given
            self.estimator = self._estimator_for(given)
        elif not isinstance(given, BaseEstimatorV2):
            raise ValueError(f"backend must be a Qiskit Estimator V2, a BackendV2 or a name, not {type(given).__name__}")
        elif isinstance(given, StatevectorEstimator) or _comes_from(given, "qiskit_aer."):
            self.backend = getattr(given, "_backend", None)
            noise_model = getattr(getattr(given, "options", None), "run_options", {}).get("noise_model")
            if noise_model is not None and self.backend is not None:
                self.backend = copy.deepcopy(self.backend)
                self.backend.set_options(noise_model=noise_model)
            noise_model = self.backend and self.backend.options.noise_model
            precision = given.default_precision if self.backend is None else given.options.default_precision
            shots = shots or (round(precision**-2) if precision else None)
            exact = shots is None and not (noise_model and "measure" in noise_model.noise_instructions)
            if not exact:
                self.backend = self.backend or named_backend("aer")
                self.estimator = BackendEstimatorV2(backend=self.backend)
        else:
            device = getattr(given, "backend", None)
            device = device() if callable(device) else device
            self.backend = device if isinstance(device, BackendV2) else None
            options = getattr(given, "options", None)
            precision = getattr(options, "default_precision", None)
            shots = shots or getattr(options, "default_shots", None) or (round(precision**-2) if precision else None)
        self.shots = shots or (DEFAULT_SHOTS if self.backend is not None and not exact else None)
        self.billable = not (exact or _comes_from(self.backend, LOCAL_PACKAGES))
        self.exact = exact
        self.name = self.backend.name if self.backend is not None else type(given).__name__

    def __getstate__(self) -> dict[str, object]:
        state = dict(vars(self))
        state["device"] = state.pop("backend")  # its key in every version of a pickled layer
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        state["backend"] = state.pop("device")
        vars(self).update(state)

    @staticmethod
    def _estimator_for(device: BackendV2) -> BaseEstimatorV2:
        is_ibms = _comes_from(device, f"{ibm.PACKAGE}ibm_backend.")
        return ibm.estimator_on(device) if is_ibms else BackendEstimatorV2(backend=device)

    def submit(self, pub: EstimatorPubLike, seed: int) -> BasePrimitiveJob:
        """Start one job. A simulator gets ``seed`` for this job only: a fixed one would repeat the same shot noise."""
        estimator = self.estimator
        if isinstance(estimator, BackendEstimatorV2) and not self.billable:
            estimator = copy.copy(estimator)
            estimator._options = copy.copy(estimator.options)
            estimator.options.seed_simulator = seed
        elif _comes_from(estimator, ibm.PACKAGE):
            if not self.billable:
                estimator = type(estimator)(estimator.mode or self.backend, copy.deepcopy(estimator.options))
                estimator.options.simulator.seed_simulator = seed
            if "rzz" in pub[0].count_ops():
                pub = ibm.with_legal_angles(estimator, pub)
        # Estimators take ceil(1 / precision^2) shots; the half keeps rounding from adding one.
        return estimator.run([pub], precision=(self.shots - 0.5) ** -0.5 if self.shots else None)
