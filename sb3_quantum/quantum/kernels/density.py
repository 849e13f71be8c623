"""The noisy simulator for CPUs: density matrices in the Pauli basis.

Method: 16 samples run side by side, and each step of a ``NoisyProgram`` is one pass over the state. A run's rotations and
channels are first fused into one 4x4 matrix, whose first row is (1, 0, 0, 0) because channels keep the trace. Channels
cannot be undone, so the backward pass keeps the state before each run that has a rotation.

Below that first row, a fused matrix is kept as its four columns of three numbers, so in 12 rows of SIMD values.

Cost: steps * 4^n per sample. Memory per thread: 2 states of 16 * 4^n numbers forward, and one more per run backward.
"""

import numpy as np

from sb3_quantum.jit import kernel
from sb3_quantum.quantum.compile.programs import STEP_CHANNEL, STEP_END, STEP_FIRST, STEP_MASK, NoisyProgram, Tables
from sb3_quantum.quantum.kernels.lanes import Packed, clear, make_tile, sample_of
from sb3_quantum.quantum.kernels.rotations import (
    component_along,
    fill_trig,
    full_angle,
    rotate,
    scatter_gradients,
    shared_trig,
)
from sb3_quantum.simd import LANES, load, splat, store, workspace

Vector = tuple[Packed, Packed, Packed]  # the components X, Y and Z
LOW_BITS = 0x5555555555555555  # the lower of each qubit's two bits


@kernel
def _load_vector(table: np.ndarray, first: int, stride: int) -> Vector:
    return load(table, first), load(table, first + stride), load(table, first + 2 * stride)


@kernel
def _store_vector(table: np.ndarray, first: int, stride: int, vector: Vector) -> None:
    store(table, first, vector[0])
    store(table, first + stride, vector[1])
    store(table, first + 2 * stride, vector[2])


@kernel
def _add_multiple(total: Vector, factor: Packed, vector: Vector) -> Vector:
    return total[0] + factor * vector[0], total[1] + factor * vector[1], total[2] + factor * vector[2]


@kernel
def _dot(a: Vector, b: Vector) -> Packed:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _column(like: np.ndarray, channels: np.ndarray, channel: int, column: int) -> Vector:
    """A column of a channel's matrix, below its first row."""
    return (
        splat(like, channels[channel, 1, column]),
        splat(like, channels[channel, 2, column]),
        splat(like, channels[channel, 3, column]),
    )


@kernel
def _fused_column(program: NoisyProgram, step: int, column: int, trig: np.ndarray, rotated: np.ndarray) -> Vector:
    """Compute one column of a run's fused matrix, by sending I, X, Y or Z through the run.

    ``rotated`` receives the column after each rotation, in 12 rows for each gate, for the gradients.
    """
    channels = program.channels
    channel = program.steps[step, STEP_CHANNEL]
    vector = _column(trig, channels, channel, column)
    zero = splat(trig, 0.0)
    for gate in range(program.steps[step, STEP_FIRST], program.steps[step, STEP_END]):
        cos, sin = full_angle(trig, gate)
        x, y, z = rotate(cos, sin, program.axis[gate], vector[0], vector[1], vector[2])
        _store_vector(rotated, 12 * gate + 3 * column, 1, (x, y, z))
        # Apply the channel after the rotation. Only column 0 has an I component, which is always 1.
        channel += 1
        vector = _column(trig, channels, channel, 0) if column == 0 else (zero, zero, zero)
        vector = _add_multiple(vector, x, _column(trig, channels, channel, 1))
        vector = _add_multiple(vector, y, _column(trig, channels, channel, 2))
        vector = _add_multiple(vector, z, _column(trig, channels, channel, 3))
    return vector


@kernel
def _add_run_gradients(
    program: NoisyProgram, step: int, column: int, gradient: Vector, trig: np.ndarray, rotated: np.ndarray, out: np.ndarray
) -> None:
    """Carry the gradient of one fused column back through the run, and add each rotation's share to ``out``."""
    channels = program.channels
    first = program.steps[step, STEP_FIRST]
    end = program.steps[step, STEP_END]
    for gate in range(end - 1, first - 1, -1):
        # Go back through the channel after the rotation, by its transpose.
        channel = program.steps[step, STEP_CHANNEL] + 1 + gate - first
        gx = _dot(_column(trig, channels, channel, 1), gradient)
        gy = _dot(_column(trig, channels, channel, 2), gradient)
        gz = _dot(_column(trig, channels, channel, 3), gradient)
        # The angle's gradient is the cross product of the rotated vector and its gradient, along the axis.
        x, y, z = _load_vector(rotated, 12 * gate + 3 * column, 1)
        angle_gradient = component_along(program.axis[gate], y * gz - z * gy, z * gx - x * gz, x * gy - y * gx)
        store(out, gate, load(out, gate) + angle_gradient)
        cos, sin = full_angle(trig, gate)
        gradient = rotate(cos, -sin, program.axis[gate], gx, gy, gz)


@kernel
def _next_base(base: int, mask: int) -> int:
    """The next index in which all bits of ``mask`` are 0."""
    return ((base | mask) + 1) & ~mask


@kernel
def _apply_run(source: np.ndarray, target: np.ndarray, mask: int, matrix: np.ndarray) -> None:
    """Write to ``target`` the state ``source`` after a fused matrix on the qubit whose two bits are ``mask``."""
    stride = mask // 3  # the lower of the two bits, which steps from I to X, Y and Z
    from_i = _load_vector(matrix, 0, 1)
    from_x = _load_vector(matrix, 3, 1)
    from_y = _load_vector(matrix, 6, 1)
    from_z = _load_vector(matrix, 9, 1)
    base = 0
    while base < len(source):
        i = load(source, base)
        x, y, z = _load_vector(source, base + stride, stride)
        vector = (i * from_i[0], i * from_i[1], i * from_i[2])
        vector = _add_multiple(vector, x, from_x)
        vector = _add_multiple(vector, y, from_y)
        vector = _add_multiple(vector, z, from_z)
        store(target, base, i)
        _store_vector(target, base + stride, stride, vector)
        base = _next_base(base, mask)


@kernel
def _undo_run(state: np.ndarray, adjoint: np.ndarray, mask: int, matrix: np.ndarray) -> tuple[Vector, Vector, Vector, Vector]:
    """Apply a fused matrix's transpose to ``adjoint``, and return the gradients of the matrix's four columns.

    ``state`` is the state before the run.
    """
    stride = mask // 3
    zero = splat(state, 0.0)
    by_i = by_x = by_y = by_z = (zero, zero, zero)
    base = 0
    while base < len(state):
        after = _load_vector(adjoint, base + stride, stride)
        by_i = _add_multiple(by_i, load(state, base), after)
        by_x = _add_multiple(by_x, load(state, base + stride), after)
        by_y = _add_multiple(by_y, load(state, base + 2 * stride), after)
        by_z = _add_multiple(by_z, load(state, base + 3 * stride), after)
        store(adjoint, base, load(adjoint, base) + _dot(_load_vector(matrix, 0, 1), after))
        for column in range(1, 4):
            store(adjoint, base + column * stride, _dot(_load_vector(matrix, 3 * column, 1), after))
        base = _next_base(base, mask)
    return by_i, by_x, by_y, by_z


@kernel
def _apply_sparse(source: np.ndarray, target: np.ndarray, mask: int, program: NoisyProgram, first: int, end: int) -> None:
    """Write to ``target`` the state ``source`` after the sparse matrix with the entries from ``first`` up to ``end``.

    Every row has at least one entry, and its first overwrites what ``target`` held.
    """
    for entry in range(first, end):
        row = program.entries[entry, 0]
        column = program.entries[entry, 1]
        starts_row = entry == first or row != program.entries[entry - 1, 0]
        factor = splat(target, program.factors[entry])
        base = 0
        while base < len(target):
            product = factor * load(source, base + column)
            store(target, base + row, product if starts_row else load(target, base + row) + product)
            base = _next_base(base, mask)


@kernel
def _evolve(
    states: np.ndarray, slots: np.ndarray, program: NoisyProgram, trig: np.ndarray, matrices: np.ndarray, rotated: np.ndarray
) -> np.ndarray:
    """Run the program, and return the final state.

    The state before step ``s`` goes to ``states[slots[s]]``, and the fused matrix of a run to ``matrices[s]``.
    """
    # All qubits start in 0. That state's components are 1 where they are made of I and Z, and else 0.
    start = states[slots[0]]
    for index in range(len(start)):
        has_x_or_y = (index ^ (index >> 1)) & LOW_BITS
        store(start, index, splat(trig, 0.0 if has_x_or_y else 1.0))

    steps = program.steps
    for step in range(len(steps)):
        source = states[slots[step]]
        target = states[slots[step + 1]]
        mask = steps[step, STEP_MASK]
        if steps[step, STEP_CHANNEL] < 0:
            _apply_sparse(source, target, mask, program, steps[step, STEP_FIRST], steps[step, STEP_END])
        else:
            for column in range(4):
                _store_vector(matrices[step], 3 * column, 1, _fused_column(program, step, column, trig, rotated))
            _apply_run(source, target, mask, matrices[step])
    return states[slots[-1]]


@kernel
def _stack(count: int, n_rows: int, like: np.ndarray) -> np.ndarray:
    """Allocate ``count`` workspaces of ``n_rows`` rows each, in one array."""
    return workspace(count * n_rows, like).reshape(count, n_rows, LANES)


@kernel
def forward(
    first_tile: int, end_tile: int, tables: Tables, lane_qubits: int, columns: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Write the program's components to ``out``, with the arguments of ``statevector.forward``.

    Here ``tables`` is a ``NoisyProgram`` as a plain tuple, and ``lane_qubits`` is 0.
    """
    program = NoisyProgram(*tables)
    trig = shared_trig(program, columns, weights)
    states = _stack(2, 1 << (2 * program.n_qubits), columns)
    slots = np.empty(len(program.steps) + 1, np.intp)  # the two states take turns
    for step in range(len(slots)):
        slots[step] = step % 2
    matrices = _stack(len(program.steps), 12, columns)
    rotated = workspace(12 * len(program.axis), columns)
    for number in range(first_tile, end_tile):
        tile = make_tile(number, lane_qubits, len(columns))
        fill_trig(trig, program, columns, tile)
        state = _evolve(states, slots, program, trig, matrices, rotated)
        for output, component in enumerate(program.components):
            for lane in range(tile.used):
                out[sample_of(tile, lane), output] = state[component, lane]


@kernel
def backward(
    first_tile: int,
    end_tile: int,
    tables: Tables,
    lane_qubits: int,
    columns: np.ndarray,
    weights: np.ndarray,
    upstream: np.ndarray,
    grad_columns: np.ndarray,
    grad_weights: np.ndarray,
) -> None:
    """Compute the gradients of ``sum(upstream * out)``, with the arguments of ``statevector.backward``."""
    program = NoisyProgram(*tables)
    steps = program.steps
    # The state before a run with rotations gets a slot of its own. All others take turns in the first two.
    slots = np.empty(len(steps) + 1, np.intp)
    n_slots = 2
    for step in range(len(slots)):
        slots[step] = step % 2
        if step < len(steps) and steps[step, STEP_CHANNEL] >= 0 and steps[step, STEP_END] > steps[step, STEP_FIRST]:
            slots[step] = n_slots
            n_slots += 1
    trig = shared_trig(program, columns, weights)
    states = _stack(n_slots, 1 << (2 * program.n_qubits), columns)
    matrices = _stack(len(steps), 12, columns)
    rotated = workspace(12 * len(program.axis), columns)
    angle_gradients = workspace(len(program.axis), columns)

    for number in range(first_tile, end_tile):
        tile = make_tile(number, lane_qubits, len(columns))
        fill_trig(trig, program, columns, tile)
        _evolve(states, slots, program, trig, matrices, rotated)

        # The adjoint starts as the gradient of the final state. It reuses the first two slots, which hold nothing needed.
        adjoint = states[0]
        spare = states[1]
        clear(adjoint, len(adjoint))
        for output, component in enumerate(program.components):
            for lane in range(tile.used):
                adjoint[component, lane] = upstream[sample_of(tile, lane), output]

        # Apply each step's transpose to it, last first.
        clear(angle_gradients, len(angle_gradients))
        for step in range(len(steps) - 1, -1, -1):
            mask = steps[step, STEP_MASK]
            if steps[step, STEP_CHANNEL] < 0:
                # The transpose's entries follow the matrix's own.
                end = steps[step, STEP_END]
                n_entries = end - steps[step, STEP_FIRST]
                _apply_sparse(adjoint, spare, mask, program, end, end + n_entries)
                adjoint, spare = spare, adjoint
            else:
                # The state before a run without rotations was overwritten, but nothing uses that run's gradients.
                gradients = _undo_run(states[slots[step]], adjoint, mask, matrices[step])
                for column in range(4):
                    _add_run_gradients(program, step, column, gradients[column], trig, rotated, angle_gradients)
        scatter_gradients(angle_gradients, program, tile, grad_columns, grad_weights)
