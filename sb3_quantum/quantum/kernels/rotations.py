"""What the statevector and density-matrix kernels share: the rotations' angles, and where their gradients go."""

import math

import numpy as np

from sb3_quantum.jit import kernel
from sb3_quantum.quantum.compile.programs import AnyProgram
from sb3_quantum.quantum.kernels.lanes import Packed, Tile, sample_of, sum_lanes
from sb3_quantum.simd import load, splat, store, workspace

# Taylor's series, highest power first. It reaches float64's precision between -pi / 2 and pi / 2.
COSINE_SERIES = np.array([(-1) ** k / math.factorial(2 * k) for k in range(10, -1, -1)])
SINE_SERIES = np.array([(-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1)])
# Pi in two parts, for Cody and Waite's range reduction.
PI_HEAD = float(np.float32(math.pi))  # so short that its multiples are exact
PI_TAIL = math.pi - PI_HEAD + math.sin(math.pi)  # the sine is what `math.pi` lacks of pi


@kernel
def _reduced(half_angle: float) -> float:
    """Take away a multiple of pi, which changes only the sign of the rotation's matrix."""
    multiple = np.rint(half_angle * (1 / math.pi))
    rest = (half_angle - multiple * PI_HEAD) - multiple * PI_TAIL
    return 0.0 if abs(rest) > 2 else rest  # only an angle so large that its rounding exceeds a full turn leaves so much


@kernel
def _store_trig(trig: np.ndarray, gate: int, half_angle: Packed) -> None:
    """Store the cosine and sine of a reduced half angle, from their series.

    The C library takes one lane at a time, which would cost a small circuit as much as all its gates.
    """
    square = half_angle * half_angle
    cos = sin = splat(trig, 0.0)
    first = 4 if np.finfo(trig.dtype).bits == 32 else 0  # float32 does not need the highest powers
    for power in range(first, len(SINE_SERIES)):
        cos = cos * square + splat(trig, COSINE_SERIES[power])
        sin = sin * square + splat(trig, SINE_SERIES[power])
    store(trig, 2 * gate, cos)
    store(trig, 2 * gate + 1, sin * half_angle)


@kernel
def shared_trig(program: AnyProgram, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Make the table that has the cosine and sine of half of angle ``g`` in rows ``2g`` and ``2g + 1``.

    Only the angles that all samples share are filled in: constants, and those that come from weights.
    """
    sources = program.source
    scale = program.scale
    offset = program.offset
    trig = workspace(2 * len(sources), columns)
    for gate in range(len(sources)):
        if not 0 <= sources[gate] < columns.shape[1]:
            value = weights[sources[gate] - columns.shape[1]] if sources[gate] >= 0 else 0.0
            _store_trig(trig, gate, splat(trig, _reduced(0.5 * (offset[gate] + scale[gate] * value))))
    return trig


@kernel
def fill_trig(trig: np.ndarray, program: AnyProgram, columns: np.ndarray, tile: Tile) -> None:
    """Fill in the angles that come from columns, for the samples of one tile."""
    sources = program.source
    scale = program.scale
    offset = program.offset
    # Gather each gate's column into the lanes of its first row.
    for gate in range(len(sources)):
        if 0 <= sources[gate] < columns.shape[1]:
            column = sources[gate]
            store(trig, 2 * gate, splat(trig, 0.0))
            for lane in range(tile.used):
                trig[2 * gate, lane] = columns[sample_of(tile, lane), column]
    # Turn those into cosines and sines. This is a loop of its own, because a SIMD load stalls right after its lanes' stores.
    for gate in range(len(sources)):
        if 0 <= sources[gate] < columns.shape[1]:
            half_scale = 0.5 * scale[gate]
            half_offset = 0.5 * offset[gate]
            for lane in range(tile.used):
                trig[2 * gate, lane] = _reduced(half_offset + half_scale * trig[2 * gate, lane])
            _store_trig(trig, gate, load(trig, 2 * gate))


@kernel
def full_angle(trig: np.ndarray, gate: int) -> tuple[Packed, Packed]:
    """The cosine and sine of a rotation's whole angle, by the double-angle formulas."""
    cos = load(trig, 2 * gate)
    sin = load(trig, 2 * gate + 1)
    return cos * cos - sin * sin, (cos + cos) * sin


@kernel
def rotate(cos: Packed, sin: Packed, axis: int, x: Packed, y: Packed, z: Packed) -> tuple[Packed, Packed, Packed]:
    """Rotate the Bloch vector (x, y, z) about axis 0, 1 or 2, by the angle with this cosine and sine."""
    if axis == 0:
        return x, cos * y - sin * z, cos * z + sin * y
    if axis == 1:
        return cos * x + sin * z, y, cos * z - sin * x
    return cos * x - sin * y, cos * y + sin * x, z


@kernel
def component_along(axis: int, x: Packed, y: Packed, z: Packed) -> Packed:
    """The component of the vector (x, y, z) along axis 0, 1 or 2."""
    if axis == 0:
        return x
    return y if axis == 1 else z


@kernel
def scatter_gradients(
    angle_gradients: np.ndarray, program: AnyProgram, tile: Tile, grad_columns: np.ndarray, grad_weights: np.ndarray
) -> None:
    """Add one tile's angle gradients to ``grad_columns`` (by sample) and ``grad_weights`` (by tile)."""
    sources = program.source
    scales = program.scale
    n_columns = grad_columns.shape[1]
    for gate in range(len(sources)):
        source = sources[gate]
        scale = scales[gate]
        if source >= n_columns:
            grad_weights[tile.number, source - n_columns] += scale * sum_lanes(load(angle_gradients, gate))
        elif source >= 0:
            for lane in range(tile.used):
                grad_columns[sample_of(tile, lane), source] += scale * angle_gradients[gate, lane]
