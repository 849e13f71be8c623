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
    """Build a local backend from its name. No name reaches a real quantum computer.

    :param name: ``"aer"``, or one of IBM's fake backends, such as ``"fake_manila"`` or ``"FakeManilaV2"``, in any letter case.
    :return: a new backend.
    :raises ValueError: if the name is unknown.
    """
    if name.lower() == "aer":
        from qiskit_aer import AerSimulator

        return AerSimulator()
    try:
        from qiskit_ibm_runtime import fake_provider
    except ImportError as error:
        raise ValueError(
            f"Unknown backend {name!r}. Without qiskit-ibm-runtime (the extra `ibm`), the only name is 'aer'."
        ) from error
    by_class_name = {key.lower(): value for key, value in vars(fake_provider).items() if getattr(value, "backend_name", None)}
    by_name = {backend_class.backend_name: backend_class for backend_class in by_class_name.values()}
    known = by_name | by_class_name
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

    :param circuit: the circuit. If it is transpiled already, it keeps its qubits and is not optimized again.
    :param observables: the observables, as wide as ``circuit``.
    :param target: arguments of Qiskit's ``transpile``, with ``backend`` or ``basis_gates`` among them.
    :return: the transpiled circuit, and the observables in its layout.
    :raises ValueError: if the circuit does not fit the target, as when it is too wide.
    """
    if circuit.layout is not None:  # the user has transpiled it, and its observables are on physical qubits
        target |= {"initial_layout": list(range(circuit.num_qubits)), "optimization_level": 0}
        circuit = QuantumCircuit(circuit.num_qubits).compose(circuit)
    try:
        transpiled = transpile(circuit, seed_transpiler=0, **({"optimization_level": 2} | target))
    except TranspilerError as error:
        name = target["backend"].name if "backend" in target else f"the gates {', '.join(target['basis_gates'])}"
        raise ValueError(f"The circuit cannot be transpiled for {name}: {error.message}") from error
    return transpiled, [observable.apply_layout(transpiled.layout) for observable in observables]


def shots_for_precision(precision: float | None) -> int | None:
    """Return the shots whose standard error is an Estimator's ``precision``, or ``None`` if it asks for exact values."""
    return round(precision**-2) if precision else None


def _comes_from(instance: object, packages: tuple[str, ...] | str) -> bool:
    """Whether an object's class or one of its bases is from ``packages``. It needs no import of those optional packages."""
    return any(f"{base.__module__}.".startswith(packages) for base in type(instance).__mro__)


class Runner:
    """Resolves a user's ``backend`` and ``shots`` to the Estimator to call and the backend to transpile for.

    ``StatevectorEstimator`` and Aer's Estimator imitate shots with Gaussian noise, and Aer's ignores readout error.
    Where that matters they are replaced by ``BackendEstimatorV2`` on the same simulator, which samples.

    :param backend: a backend, an Estimator V2, or a name that :func:`named_backend` knows.
    :param shots: the shots of each circuit. By default, they are the Estimator's own or ``DEFAULT_SHOTS``.
    :raises ValueError: if ``backend`` is none of these.
    """

    estimator: BaseEstimatorV2
    backend: BackendV2 | None  # None if the Estimator names none, and takes circuits as they are
    shots: int | None
    exact: bool  # whether the Estimator is a simulator that computes expectation values without shots
    billable: bool  # true of anything that is not a known local simulator
    name: str

    def __init__(self, backend: BackendV2 | BaseEstimatorV2 | str, shots: int | None) -> None:
        given = named_backend(backend) if isinstance(backend, str) else backend
        self.shots = shots
        self.exact = False
        if isinstance(given, BackendV2):
            self._use_backend(given)
        elif not isinstance(given, BaseEstimatorV2):
            raise ValueError(f"backend must be a Qiskit Estimator V2, a BackendV2 or a name, not {type(given).__name__}")
        elif isinstance(given, StatevectorEstimator) or _comes_from(given, "qiskit_aer."):
            self._use_simulating_estimator(given)
        else:
            self._use_other_estimator(given)

        if not self.shots:
            self.shots = DEFAULT_SHOTS if self.backend is not None and not self.exact else None
        self.billable = not (self.exact or _comes_from(self.backend, LOCAL_PACKAGES))
        self.name = self.backend.name if self.backend is not None else type(given).__name__

    def _use_backend(self, backend: BackendV2) -> None:
        self.backend = backend
        is_from_ibm = _comes_from(backend, f"{ibm.PACKAGE}ibm_backend.")
        self.estimator = ibm.estimator_on(backend) if is_from_ibm else BackendEstimatorV2(backend=backend)

    def _use_simulating_estimator(self, estimator: BaseEstimatorV2) -> None:
        """Keep a ``StatevectorEstimator`` or Aer's Estimator if exact values are wanted, and else replace it."""
        backend = getattr(estimator, "_backend", None)  # only Aer's has one

        # Aer takes a noise model among the options of a run too. Move it to the backend, which a replacement also uses.
        run_options = getattr(getattr(estimator, "options", None), "run_options", {})
        if backend is not None and run_options.get("noise_model") is not None:
            backend = copy.deepcopy(backend)
            backend.set_options(noise_model=run_options["noise_model"])
        noise_model = backend and backend.options.noise_model
        has_readout_error = noise_model and "measure" in noise_model.noise_instructions

        precision = estimator.default_precision if backend is None else estimator.options.default_precision
        self.shots = self.shots or shots_for_precision(precision)
        self.exact = self.shots is None and not has_readout_error
        if self.exact:
            self.backend = backend
            self.estimator = estimator
        else:
            self._use_backend(backend or named_backend("aer"))

    def _use_other_estimator(self, estimator: BaseEstimatorV2) -> None:
        """Keep the Estimator, and read its backend and its default shots where it has them."""
        self.estimator = estimator
        backend = getattr(estimator, "backend", None)
        if callable(backend):  # a method in IBM's Estimators, and a property in Qiskit's
            backend = backend()
        self.backend = backend if isinstance(backend, BackendV2) else None
        options = getattr(estimator, "options", None)
        precision = getattr(options, "default_precision", None)
        self.shots = self.shots or getattr(options, "default_shots", None) or shots_for_precision(precision)

    def __getstate__(self) -> dict[str, object]:
        state = dict(vars(self))
        state["device"] = state.pop("backend")  # its key in every version of a pickled layer
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        state["backend"] = state.pop("device")
        vars(self).update(state)

    def submit(self, pub: EstimatorPubLike, seed: int) -> BasePrimitiveJob:
        """Start one job.

        :param pub: the circuit, its observables and the values of its parameters.
        :param seed: a local simulator's seed, for this job only. A fixed one would repeat the same shot noise.
        :return: the job, which may still be running.
        """
        # The seed goes into a copy, so that the user's Estimator keeps its options.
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
