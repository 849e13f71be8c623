"""Draw a circuit with Qiskit, without a window."""

from typing import TYPE_CHECKING

from qiskit import QuantumCircuit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FOLD = 24  # columns of gates to a row
MOST_GATES = 600


def draw_circuit(circuit: QuantumCircuit) -> "Figure":
    """A figure of the circuit's first 600 gates, which is as many as stay readable."""
    from matplotlib.figure import Figure  # slow to import

    shown = circuit.copy_empty_like()
    for instruction in circuit.data[:MOST_GATES]:
        shown.append(instruction)
    rows = -(-(shown.depth() + shown.depth(lambda gate: len(gate.qubits) > 1) // 2) // FOLD)
    figure = Figure(figsize=(16, 0.68 * rows * (circuit.num_qubits + 1)))
    axes = figure.add_axes((0, 0, 1, 1))
    shown.draw("mpl", fold=FOLD, ax=axes)
    if len(circuit.data) > MOST_GATES:
        axes.set_title(f"The first {MOST_GATES} of {len(circuit.data)} gates")
    return figure
