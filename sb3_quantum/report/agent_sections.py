"""The parts of the page that need a trained agent: that of a run, or a shipped, exported or Hub one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

import matplotlib as mpl
import pandas as pd
from qiskit import QuantumCircuit
from qiskit.providers import BackendV2
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum.analysis import Diagnostics, circuit_cost, diagnose
from sb3_quantum.analysis.agent import circuit_of
from sb3_quantum.analysis.diagnostics import NAMES
from sb3_quantum.dqn.policies import HybridQNetwork
from sb3_quantum.envs.describe import env_recipe
from sb3_quantum.evaluation.drawing import draw_circuit
from sb3_quantum.evaluation.trace import trace_episode
from sb3_quantum.networks.parts import VALUE_NETWORKS, acting_circuit
from sb3_quantum.quantum.layer import QuantumLayer
from sb3_quantum.report import summaries
from sb3_quantum.report.figures import agents as figures
from sb3_quantum.report.figures.style import WIDTHS, FigureStyle
from sb3_quantum.report.page import Page
from sb3_quantum.report.q_values import q_surface, q_versus_return
from sb3_quantum.report.run_sections import HOW_TO_CHOOSE, MAX_DETAILED
from sb3_quantum.runs.results import Run, by_setting

MAX_STEPS = 3_000  # of the episode that is played: an idle agent's can take 27,000
MEASURES = (  # the fields of Diagnostics that go into its table
    "qubits",
    "inputs",
    "weights",
    "gradient_variance",
    "expressibility",
    "entangling_capability",
    "effective_dimension",
)


@dataclass(frozen=True)
class Agent:
    """An agent that the report is to analyse.

    :param source: what ``load_agent`` takes.
    :param title: the title of its figures.
    :param name: its part in their file names.
    :param is_named: whether the user named this very agent. If one that was only found fails to load, that is no error.
    """

    source: str | Path
    title: str
    name: str
    is_named: bool = False


def agents_of(page: Page, style: FigureStyle, runs: Sequence[Run]) -> list[Agent]:
    """Choose the lowest seed of each setting that has a model. A note counts the settings that have none."""
    saved = by_setting(run for run in runs if run.has_model)
    if missing := len(by_setting(runs)) - len(saved):
        page.add_note(f"Settings without a saved model, and so without analyses of an agent: {missing}.")
    lowest_seeds = [seeds[0] for seeds in saved.values()]
    return [Agent(run.path, style.names.run(run), style.names.file_name(run)) for run in lowest_seeds]


def add_agents(
    page: Page,
    style: FigureStyle,
    agents: Sequence[Agent],
    load: Callable[[str | Path], BaseAlgorithm],
    backends: Sequence[BackendV2],
    progress: Callable[[int, int, str], None] | None,
) -> None:
    """Analyse one agent after the other, and write the page before each. What cannot be drawn becomes a note.

    :param load: loads an agent from its ``source``.
    :param backends: those to count each circuit's gates on.
    :param progress: called before each agent with the number done, their total and its title.
    :raises ValueError: if an agent that the user named does not load.
    """
    chosen = [agent for index, agent in enumerate(agents) if agent.is_named or index < MAX_DETAILED]
    if len(chosen) < len(agents):
        page.add_note(f"Only the first {len(chosen)} of {len(agents)} agents are analysed. {HOW_TO_CHOOSE}")
    drawn_circuits: set[str] = set()
    measured: list[tuple[str, Diagnostics]] = []
    for done, agent in enumerate(chosen):
        if page.parts:
            page.write(finished=False)
        if progress is not None:
            progress(done, len(chosen), agent.title)
        try:
            model = load(agent.source)
        except ValueError as error:
            if agent.is_named:
                raise
            page.add_note(f"{agent.title}: {error}")
            continue
        if (layer := acting_circuit(model)) is not None:
            with _errors_as_notes(page, agent):  # a name in the user's circuit can be a formula that Matplotlib refuses
                _add_circuit(page, style, agent, layer, drawn_circuits)
            with _errors_as_notes(page, agent):
                measured.append((agent.title, _add_diagnostics(page, style, agent, model, backends)))
        with _errors_as_notes(page, agent):
            _add_q_values(page, style, agent, model)
    if measured:
        _add_diagnostic_tables(page, measured)
    if progress is not None and chosen:
        progress(len(chosen), len(chosen), "")


@contextmanager
def _errors_as_notes(page: Page, agent: Agent) -> Iterator[None]:
    """Turn a ``ValueError`` into a note on the page, and go on after the block."""
    try:
        yield
    except ValueError as error:
        page.add_note(f"{agent.title}: {error}")


def _add_circuit(page: Page, style: FigureStyle, agent: Agent, layer: QuantumLayer, drawn: set[str]) -> None:
    """Draw the agent's circuit, unless it is among those that were ``drawn`` for earlier agents."""
    circuit = layer.parametrized_circuit.circuit
    gates = _gates_as_text(circuit)
    if gates in drawn:
        return
    drawn.add(gates)
    width = max(style.width, WIDTHS["page"])  # in one column, a row would hold only a few gates
    with mpl.rc_context({"text.parse_math": True}):  # Qiskit sets its gates' names as formulas
        page.add_figure("circuit", agent.name, draw_circuit(circuit, width), notes=[f"{agent.title}."])


def _gates_as_text(circuit: QuantumCircuit) -> str:
    """Text that is equal for two circuits that look the same. Qiskit's ``==`` tells apart parameters of the same name."""
    gates = []
    for gate in circuit.data:
        qubits = [circuit.find_bit(qubit).index for qubit in gate.qubits]
        gates.append((gate.name, qubits, [str(angle) for angle in gate.params]))
    return str(gates)


def _add_diagnostics(
    page: Page, style: FigureStyle, agent: Agent, model: BaseAlgorithm, backends: Sequence[BackendV2]
) -> Diagnostics:
    """Add an agent's figure and CSVs, and return its measures for the tables that all agents share."""
    result = diagnose(model)
    for backend in backends:  # one that is too small for this circuit should not cost the other measures
        with _errors_as_notes(page, agent):
            result.costs.append(circuit_cost(circuit_of(model), backend))
    if result.entanglement is not None or result.spectrum is not None:
        page.add_figure("diagnostics", agent.name, figures.diagnostics(style, agent.title, result))
    if result.entanglement is not None:
        by_step = pd.DataFrame({"entanglement": result.entanglement})
        page.add_data(f"entanglement {agent.name}", by_step.reset_index(names="step"))
    if (spectrum := result.spectrum) is not None:
        amplitudes = pd.DataFrame(spectrum.amplitudes, columns=[f"frequency_{each:g}" for each in spectrum.frequencies])
        page.add_data(f"spectrum {agent.name}", amplitudes.reset_index(names="latent"))
    return result


def _add_diagnostic_tables(page: Page, measured: Sequence[tuple[str, Diagnostics]]) -> None:
    """Put the tables above the agents' figures. ``measured`` has each agent's title and measures."""
    costs = pd.DataFrame({"agent": title, **asdict(cost)} for title, result in measured for cost in result.costs)
    if len(costs):
        page.add_table("diagnostics", "gates", summaries.gates(costs), costs, on_top=True)
    measures = pd.DataFrame(
        {
            "agent": title,
            **{field: getattr(result, field) for field in MEASURES},
            "entanglement": None if result.entanglement is None else result.entanglement.mean(),
            **{f"samples_of_{field}": count for field, count in result.samples.items()},
        }
        for title, result in measured
    )
    omitted = [
        f"{title} has no {NAMES[field]}: {reason.rstrip('.')}."
        for title, result in measured
        for field, reason in result.omitted.items()
    ]
    page.add_table("diagnostics", "diagnostics", summaries.diagnostics(measures, omitted), measures, on_top=True)


def _add_q_values(page: Page, style: FigureStyle, agent: Agent, model: BaseAlgorithm) -> None:
    """Play one episode with a DQN or QR-DQN agent, and add the analyses of its Q-values."""
    if not any(hasattr(model, network) for network in VALUE_NETWORKS):
        return
    episode = list(islice(trace_episode(model, screens=env_recipe(model).is_atari), MAX_STEPS))
    notes = [f"The agent has trained for {model.num_timesteps:,} steps."]
    if not episode[-1].episode_over:
        notes.append(f"Only the episode's first {MAX_STEPS:,} steps were played.")
    if getattr(model, "munchausen", 0):
        notes.append("Its Munchausen targets add a term for the policy's entropy, so Q is not a pure return.")
    returns = q_versus_return(model, episode=episode)
    page.add_figure("forecast", agent.name, figures.q_and_return(style, agent.title, returns), notes=notes)
    page.add_data(f"q_versus_return {agent.name}", returns.table)

    if isinstance(getattr(model, "q_net", None), HybridQNetwork):
        near = q_surface(model, episode=episode)
        wide = q_surface(model, wide=True, episode=episode)
        page.add_figure("surface", agent.name, figures.surfaces(style, agent.title, near, wide))
        page.add_data(f"q_surface near {agent.name}", near.table())
        page.add_data(f"q_surface wide {agent.name}", wide.table())
