"""All measures of one agent, at a bounded cost."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import TypeVar

import numpy as np
from qiskit.providers import BackendV2
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import checks
from sb3_quantum.analysis.agent import STEPS, circuit_of, q_head, visited_latents
from sb3_quantum.analysis.cost import CircuitCost, circuit_cost
from sb3_quantum.analysis.fidelities import expressibility
from sb3_quantum.analysis.fisher import DATASET_SIZE, effective_dimension
from sb3_quantum.analysis.fourier import Spectrum, fourier_spectrum, harmonics
from sb3_quantum.analysis.gradients import gradient_variance
from sb3_quantum.analysis.meyer_wallach import entanglement, entangling_capability, haar_entanglement
from sb3_quantum.analysis.samples import SAMPLES, checked_samples, checked_seed, logical_qubits
from sb3_quantum.evaluation.player import LONGEST_EPISODE
from sb3_quantum.plain import Options
from sb3_quantum.quantum.layer import QuantumLayer

Result = TypeVar("Result")

STATES = 256  # of the episode, for the spectrum and the effective dimension
FEWEST = 10  # samples, steps or states: with fewer, a measure is left out
WORK = 2e10  # amplitude updates for each measure, which take a few seconds
BACKWARD = 4  # a gradient costs about as much as this many runs
NAMES = {
    "cost": "all-to-all cost",
    "gradient_variance": "gradient variance",
    "expressibility": "expressibility",
    "entangling_capability": "entangling capability",
    "entanglement": "entanglement in play",
    "effective_dimension": "effective dimension",
    "spectrum": "Fourier spectrum",
}


@dataclass(frozen=True)
class Diagnostics:
    """The measures of the circuit that chooses an agent's actions. One that was left out is ``None``.

    :param costs: on all-to-all hardware, and then on each backend that was named.
    :param gradient_variance: with ``expressibility`` and ``entangling_capability``, over uniformly random parameters.
    :param entanglement: the Meyer-Wallach measure at each step of one episode.
    :param effective_dimension: with ``spectrum``, on evenly spaced states of that episode.
    :param spectrum_of: ``"Q"``, in the game's own points, or ``"the circuit's outputs"`` if Q is not affine in those.
    :param samples: by a measure's field, the draws, steps or states that it rests on.
    :param omitted: by a measure's field, why it was left out.
    """

    qubits: int
    inputs: int
    weights: int
    outputs: int
    seed: int
    costs: list[CircuitCost]
    gradient_variance: float | None
    expressibility: float | None
    entangling_capability: float | None
    entanglement: np.ndarray | None
    effective_dimension: float | None
    spectrum: Spectrum | None
    spectrum_of: str
    samples: dict[str, int]
    omitted: dict[str, str]

    def rows(self) -> list[tuple[str, str, str]]:
        """A table for people, in plain text: each measure's name, its value, and how to read it."""
        rows = [("qubits", str(self.qubits), f"{self.inputs} inputs, {self.weights} weights, {self.outputs} outputs")]

        def add(field: str, value: float, note: str) -> None:
            rows.append((NAMES[field], f"{value:.3g}", note.format(count=f"{self.samples[field]:,}")))

        if self.gradient_variance is not None:
            add("gradient_variance", self.gradient_variance, "mean over weights and outputs; {count} random pairs")
        if self.expressibility is not None:
            add("expressibility", self.expressibility, "0 is Haar-random; {count} random pairs")
        if self.entangling_capability is not None:
            haar = haar_entanglement(self.qubits)
            add("entangling_capability", self.entangling_capability, f"Haar-random is {haar:.3g}; {{count}} random states")
        if self.entanglement is not None:
            span = f"{self.entanglement.min():.3g} to {self.entanglement.max():.3g}"
            add("entanglement", self.entanglement.mean(), f"mean of {{count}} steps, from {span}")
        if self.effective_dimension is not None:
            note = f"of {self.weights} weights, at n = {DATASET_SIZE:,}; {{count}} visited states"
            add("effective_dimension", self.effective_dimension, note)
        return rows + [(NAMES[field], "left out", reason) for field, reason in self.omitted.items()]

    def to_json(self) -> Options:
        """Every field as plain data, with lists in the place of arrays."""
        return json.loads(json.dumps(asdict(self), default=np.ndarray.tolist))


def diagnose(
    model: BaseAlgorithm,
    *,
    backends: Sequence[BackendV2 | str] = (),
    samples: int | None = None,
    steps: int | None = None,
    seed: int = 0,
) -> Diagnostics:
    """Take every measure of the circuit that chooses an agent's actions.

    By default each takes at most a few seconds: a wide circuit gets fewer samples, steps and states. A measure that would
    get fewer than 10, or that the circuit does not allow, is left out, and ``omitted`` says why.

    :param backends: ``BackendV2`` objects or fake devices' names to transpile for. No job is sent.
    :param samples: the random draws for each measure, whatever they cost. The default is at most 5,000.
    :param steps: the most steps of the episode, whatever they cost. The default is at most 3,000.
    :param seed: decides the draws and the episode.
    :raises ValueError: if the agent has no circuit, a backend is unknown or too small, or an argument is malformed.
    """
    layer = circuit_of(model)
    seed = checked_seed(seed)
    samples = None if samples is None else checked_samples(samples)
    steps = None if steps is None else checks.integer("steps", steps, maximum=LONGEST_EPISODE)
    on_backends = [circuit_cost(layer, backend) for backend in ([backends] if isinstance(backends, str) else backends)]
    n_inputs = len(layer.parametrized_circuit.input_params)
    n_outputs = math.prod(layer.output_shape)
    budget = _Budget(layer)

    def over_draws(measure: Callable[..., float], runs_each: int) -> float | None:
        field = measure.__name__
        return budget.attempt(
            field, lambda: measure(layer, samples=budget.count(field, SAMPLES, runs_each, samples), seed=seed)
        )

    def play() -> np.ndarray:
        visited = visited_latents(model, steps=budget.count("entanglement", STEPS, 2, steps), seed=seed)
        budget.samples["entanglement"] = len(visited)
        return visited

    latents = budget.attempt("entanglement", play)
    head = None if latents is None else q_head(model)

    def states(field: str, runs_each: int) -> np.ndarray:
        if latents is None:
            raise ValueError(budget.omitted["entanglement"])
        count = budget.count(field, min(STATES, len(latents)), runs_each)
        return latents[np.linspace(0, len(latents) - 1, count).round().astype(int)]

    def dimension() -> float:
        return effective_dimension(layer, states("effective_dimension", BACKWARD * n_outputs))

    def spectrum() -> Spectrum:
        _, n_harmonics = harmonics(layer)
        return fourier_spectrum(layer, states("spectrum", n_inputs * (2 * n_harmonics + 1)), head=head)

    all_to_all = budget.attempt("cost", lambda: circuit_cost(layer))
    return Diagnostics(
        qubits=logical_qubits(layer),
        inputs=n_inputs,
        weights=len(layer.weight),
        outputs=n_outputs,
        seed=seed,
        costs=on_backends if all_to_all is None else [all_to_all, *on_backends],
        gradient_variance=over_draws(gradient_variance, 2 * BACKWARD),
        expressibility=over_draws(expressibility, 2),
        entangling_capability=over_draws(entangling_capability, 1),
        entanglement=None if latents is None else budget.attempt("entanglement", lambda: entanglement(layer, latents)),
        effective_dimension=budget.attempt("effective_dimension", dimension),
        spectrum=budget.attempt("spectrum", spectrum),
        spectrum_of="the circuit's outputs" if head is None else "Q",
        samples=budget.samples,
        omitted=budget.omitted,
    )


class _Budget:
    """Shares out the work, and keeps count of what each measure got. It goes by the circuit's size, never by a clock."""

    def __init__(self, layer: QuantumLayer) -> None:
        self.layer = layer
        self.samples: dict[str, int] = {}
        self.omitted: dict[str, str] = {}

    def count(self, field: str, wanted: int, runs_each: int, given: int | None = None) -> int:
        """How many samples a measure gets, if each takes ``runs_each`` runs of the circuit. A ``given`` number stands.

        :raises ValueError: if it would get too few, or the circuit does not fit in memory.
        """
        lowered = self.layer.ideal.lowered
        # Each block passes over the state once, and so may each of a qubit's three Pauli matrices.
        work_of_a_run = (len(lowered.blocks) + 3 * lowered.n_qubits) << lowered.n_qubits
        affordable = int(WORK / (runs_each * work_of_a_run))
        if given is None and affordable < min(FEWEST, wanted):
            raise ValueError(f"It would take too long on {lowered.n_qubits} qubits. Its own function has no such limit.")
        self.samples[field] = given or min(wanted, affordable)
        return self.samples[field]

    def attempt(self, field: str, measure: Callable[[], Result]) -> Result | None:
        """Take a measure, or note why this circuit does not allow it."""
        try:
            return measure()
        except ValueError as error:
            self.samples.pop(field, None)
            self.omitted[field] = str(error)
            return None
