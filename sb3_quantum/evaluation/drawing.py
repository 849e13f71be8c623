"""Draw a circuit with Qiskit, without a window."""

from typing import TYPE_CHECKING

from qiskit import QuantumCircuit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_GATES = 600
MAX_COLUMNS = 24  # columns of gates before the drawing continues in a new row
# The width of a column of gates, in inches, within which its labels can be read.
NARROWEST_COLUMN = 0.38
WIDEST_COLUMN = 0.65
NAME_COLUMNS = 0.4  # how far the qubits' names reach past the axes


def draw_circuit(circuit: QuantumCircuit, width: float = 16) -> "Figure":
    """Draw the first 600 gates of a circuit, which is as many as stay readable.

    :param circuit: the circuit to draw.
    :param width: the greatest width of the figure, in inches.
    :return: a figure that pyplot does not know of.
    """
    from matplotlib.figure import Figure  # slow to import

    shown = circuit.copy_empty_like()
    for instruction in circuit.data[:MAX_GATES]:
        shown.append(instruction)
    shown.global_phase = 0  # Qiskit would write it through pyplot, into another figure
    fold = min(int(width / NARROWEST_COLUMN) - 2, MAX_COLUMNS)

    # Qiskit scales its labels to the size of the axes, so those must have the shape of the drawing. A trial gives the shape.
    trial = Figure().add_subplot()
    shown.draw("mpl", fold=fold, ax=trial)
    left, right = trial.get_xlim()
    bottom, top = trial.get_ylim()

    # The trial's limits count columns of gates. The sizes below are in inches.
    column = min(width / (right - left + NAME_COLUMNS), WIDEST_COLUMN)
    margin = NAME_COLUMNS * column
    title_height = 0.25 if len(circuit.data) > MAX_GATES else 0
    figure = Figure(figsize=(margin + column * (right - left), column * (top - bottom) + title_height))
    full_width, full_height = figure.get_size_inches()
    axes = figure.add_axes((margin / full_width, 0, 1 - margin / full_width, 1 - title_height / full_height))
    shown.draw("mpl", fold=fold, ax=axes)
    if title_height:
        axes.set_title(f"The first {MAX_GATES} of {len(circuit.data)} gates", fontsize=9)
    return figure
