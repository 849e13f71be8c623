"""The thesis's circuit in other simulators."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import torch as th

MOST_UNROLLED = 6  # qubits; at 10x10 XLA needs many minutes to compile the layers one by one, so they are a scan


def gates(n_qubits: int, n_layers: int, x: Any, w: Any) -> Iterator[tuple[str, Any, Any]]:
    """(name, qubits, angle), for inputs ``x[..., i]`` and flat weights ``w``."""
    ring = [(q, (q + 1) % n_qubits) for q in range(n_qubits)]
    for layer in range(n_layers + 1):
        for q in range(n_qubits):
            yield from ((name, q, w[3 * (layer * n_qubits + q) + axis]) for axis, name in enumerate(("rx", "ry", "rz")))
        if layer < n_layers:
            yield from (("cz", pair, None) for pair in ring)
            yield from (("rx", q, x[..., layer * n_qubits + q]) for q in range(n_qubits))


def pennylane(n_qubits: int, n_layers: int, parities: list[list[int]]) -> Callable[[th.Tensor, th.Tensor], th.Tensor]:
    """``default.qubit`` with backpropagation, broadcast over the batch. Each output is Z on a list of qubits."""
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=n_qubits), interface="torch", diff_method="backprop")
    def circuit(x: th.Tensor, w: th.Tensor) -> list[Any]:
        for name, qubits, angle in gates(n_qubits, n_layers, x, w):
            getattr(qml, name.upper())(*([] if angle is None else [angle]), wires=qubits)
        return [qml.expval(qml.prod(*map(qml.Z, qubits))) for qubits in parities]

    return lambda x, w: th.stack(circuit(x, w), dim=-1).float()


def tensorcircuit(n_qubits: int, n_layers: int, x: th.Tensor, w: th.Tensor) -> Callable[[], Any]:
    """Values and both gradients under JAX's jit and vmap. The call returns the sum of the values."""
    import jax
    import tensorcircuit as tc

    tc.set_backend("jax")

    def run(state: Any, steps: Iterable[tuple[str, Any, Any]]) -> Any:
        circuit = tc.Circuit(n_qubits, inputs=state)
        for name, qubits, angle in steps:
            if angle is None:
                circuit.cz(*qubits)
            else:
                getattr(circuit, name)(qubits, theta=angle)
        return circuit

    def layer(state: Any, parameters: Any) -> tuple[Any, None]:
        return run(state, islice(gates(n_qubits, 1, *parameters), 5 * n_qubits)).state(), None

    def values(row: Any, weights: Any) -> Any:
        if n_qubits <= MOST_UNROLLED:
            circuit = run(None, gates(n_qubits, n_layers, row, weights))
        else:
            rounds = weights.reshape(n_layers + 1, -1)
            state, _ = jax.lax.scan(layer, tc.Circuit(n_qubits).state(), (row.reshape(n_layers, -1), rounds[:-1]))
            circuit = run(state, gates(n_qubits, 0, row, rounds[-1]))
        return sum(circuit.expectation_ps(z=[q]).real for q in range(n_qubits))

    compiled = jax.jit(jax.value_and_grad(lambda a, b: jax.vmap(values, (0, None))(a, b).sum(), (0, 1)))
    arrays = [jax.numpy.asarray(tensor.detach().numpy()) for tensor in (x, w)]
    return lambda: jax.block_until_ready(compiled(*arrays))[0]
