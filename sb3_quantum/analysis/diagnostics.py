"""Take all measures of one agent's circuit, with a limit on the work that each may take."""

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
from sb3_quantum.evaluation.player import MAX_EPISODE_LENGTH
from sb3_quantum.plain import Options
from sb3_quantum.quantum.layer import QuantumLayer

Result = TypeVar("Result")

STATES = 256  # the states of the episode that the spectrum and the effective dimension use
MIN_SAMPLES = 10  # a measure that could afford fewer samples, steps or states is left out
WORK_PER_MEASURE = 2e10  # updates of an amplitude; this many take a few seconds
RUNS_PER_GRADIENT = 4  # a gradient costs about as much as this many runs of the circuit

# Each measure's name in tables, by its key in Diagnostics.samples and Diagnostics.omitted.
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
    """The measures of the circuit that chooses an agent's actions. A measure that was left out is ``None``.

    :param qubits: the circuit's number of qubits.
    :param inputs: its number of inputs.
    :param weights: its number of weights.
    :param outputs: its number of outputs.
    :param seed: the seed of the random draws and of the episode.
    :param costs: the circuit's size with all-to-all connections, and then on each backend that was named.
    :param gradient_variance: the result of :func:`gradient_variance`, over uniformly random parameters.
    :param expressibility: the result of :func:`expressibility`, over uniformly random parameters.
    :param entangling_capability: the result of :func:`entangling_capability`, over uniformly random parameters.
    :param entanglement: the Meyer-Wallach measure at each step of one episode.
    :param effective_dimension: the result of :func:`effective_dimension`, on evenly spaced states of that episode.
    :param spectrum: the result of :func:`fourier_spectrum`, on evenly spaced states of that episode.
    :param spectrum_of: ``"Q"``, in units of the game's score, or ``"the circuit's outputs"`` if Q is not affine in those.
    :param samples: the number of draws, steps or states that each measure used, by the name of its field.
    :param omitted: the reason for each measure that was left out, by the name of its field.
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
        """Summarise the measures as a table of plain text.

        :return: rows of a measure's name, its value, and a note on how to read it.
        """
        rows = [("qubits", str(self.qubits), f"{self.inputs} inputs, {self.weights} weights, {self.outputs} outputs")]

        def add(field: str, value: float, note: str) -> None:
            """Append a row. ``{count}`` in the note stands for the measure's number of samples."""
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
        """Convert the measures to JSON data.

        :return: a dict of all fields, with lists in place of arrays.
        """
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

    By default each measure takes at most a few seconds, because a wide circuit gets fewer samples, steps and states.
    A measure is left out if it would get fewer than 10, or if the circuit does not allow it. ``omitted`` then says why.

    :param model: an agent, as ``load_agent`` returns it.
    :param backends: ``BackendV2`` objects or fake backends' names to transpile for. No job is sent.
    :param samples: the number of random draws for each measure, however long they take. The default is at most 5,000.
    :param steps: the limit on the episode's steps, however long they take. The default is at most 3,000.
    :param seed: the seed of the draws and of the episode.
    :return: the measures.
    :raises ValueError: if the agent has no circuit, a backend is unknown or too small, or an argument is malformed.
    """
    layer = circuit_of(model)
    seed = checked_seed(seed)
    samples = None if samples is None else checked_samples(samples)
    steps = None if steps is None else checks.integer("steps", steps, maximum=MAX_EPISODE_LENGTH)
    if isinstance(backends, str):
        backends = [backends]
    costs = [circuit_cost(layer, backend) for backend in backends]

    n_inputs = len(layer.parametrized_circuit.input_params)
    n_outputs = math.prod(layer.output_shape)
    budget = _Budget(layer)

    # Play the episode, whose states the measures of the trained circuit use.
    def play() -> np.ndarray:
        max_steps = budget.count("entanglement", STEPS, runs_each=2, requested=steps)
        visited = visited_latents(model, steps=max_steps, seed=seed)
        budget.samples["entanglement"] = len(visited)
        return visited

    latents = budget.attempt("entanglement", play)
    head = None if latents is None else q_head(model)

    def spaced_states(field: str, runs_each: int) -> np.ndarray:
        """As many evenly spaced states of the episode as a measure can afford."""
        if latents is None:
            raise ValueError(budget.omitted["entanglement"])
        count = budget.count(field, min(STATES, len(latents)), runs_each)
        return latents[np.linspace(0, len(latents) - 1, count).round().astype(int)]

    def dimension() -> float:
        return effective_dimension(layer, spaced_states("effective_dimension", runs_each=RUNS_PER_GRADIENT * n_outputs))

    def spectrum() -> Spectrum:
        _, n_harmonics = harmonics(layer)
        n_points = 2 * n_harmonics + 1
        return fourier_spectrum(layer, spaced_states("spectrum", runs_each=n_inputs * n_points), head=head)

    def over_random_parameters(measure: Callable[..., float], runs_each: int) -> float | None:
        """Take a measure with as many random draws as it can afford. Its field has the function's name."""
        field = measure.__name__

        def take() -> float:
            return measure(layer, samples=budget.count(field, SAMPLES, runs_each, requested=samples), seed=seed)

        return budget.attempt(field, take)

    all_to_all = budget.attempt("cost", lambda: circuit_cost(layer))
    return Diagnostics(
        qubits=logical_qubits(layer),
        inputs=n_inputs,
        weights=len(layer.weight),
        outputs=n_outputs,
        seed=seed,
        costs=costs if all_to_all is None else [all_to_all, *costs],
        gradient_variance=over_random_parameters(gradient_variance, runs_each=2 * RUNS_PER_GRADIENT),
        expressibility=over_random_parameters(expressibility, runs_each=2),
        entangling_capability=over_random_parameters(entangling_capability, runs_each=1),
        entanglement=None if latents is None else budget.attempt("entanglement", lambda: entanglement(layer, latents)),
        effective_dimension=budget.attempt("effective_dimension", dimension),
        spectrum=budget.attempt("spectrum", spectrum),
        spectrum_of="the circuit's outputs" if head is None else "Q",
        samples=budget.samples,
        omitted=budget.omitted,
    )


class _Budget:
    """Decides how many samples each measure gets, and records that number or why the measure was left out.

    The decision depends on the circuit's size and not on a clock, so the results are reproducible.
    """

    def __init__(self, layer: QuantumLayer) -> None:
        self.layer = layer
        self.samples: dict[str, int] = {}
        self.omitted: dict[str, str] = {}

    def count(self, field: str, wanted: int, runs_each: int, requested: int | None = None) -> int:
        """Decide and record a measure's number of samples.

        :param field: the measure's field in :class:`Diagnostics`.
        :param wanted: the number that it gets if the circuit is small.
        :param runs_each: the runs of the circuit that one sample takes.
        :param requested: the user's own number, which is taken whatever it costs.
        :return: the number of samples.
        :raises ValueError: if it would get too few, or the circuit does not fit in memory.
        """
        lowered = self.layer.ideal.lowered
        # Each block of fused gates passes over the state once, and so may each of a qubit's three Pauli matrices.
        passes = len(lowered.blocks) + 3 * lowered.n_qubits
        work_per_run = passes * 2**lowered.n_qubits
        affordable = int(WORK_PER_MEASURE / (runs_each * work_per_run))
        if requested is None and affordable < min(MIN_SAMPLES, wanted):
            raise ValueError(f"It would take too long on {lowered.n_qubits} qubits. Its own function has no such limit.")
        self.samples[field] = requested or min(wanted, affordable)
        return self.samples[field]

    def attempt(self, field: str, measure: Callable[[], Result]) -> Result | None:
        """Return ``measure()``. If that raises a ``ValueError``, record the reason under ``field`` and return ``None``."""
        try:
            return measure()
        except ValueError as error:
            self.samples.pop(field, None)
            self.omitted[field] = str(error)
            return None
