"""The built-in circuit and its variants in other simulators.

Each peer takes a circuit, inputs and weights. It returns a function that computes Z on every qubit for every sample and
the gradients of their sum by inputs and weights, and returns that sum and the weights' gradient.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import torch as th

from sb3_quantum import QuantumLayer, layered_circuit

Passes: TypeAlias = Callable[[], tuple[float, np.ndarray]]
TorchCircuit: TypeAlias = Callable[[th.Tensor, th.Tensor], th.Tensor]
MAX_UNROLLED = 6  # qubits; beyond them XLA needs minutes to compile the layers one by one, so they are a scan


@dataclass(frozen=True)
class Ansatz:
    n_qubits: int
    n_layers: int
    entangler: str = "cz"
    topology: str = "ring"

    @cached_property
    def layer(self) -> QuantumLayer:
        circuit = layered_circuit(self.n_qubits, self.n_layers, entangler=self.entangler, topology=self.topology)
        return QuantumLayer(*circuit, weight_init="uniform")

    @cached_property
    def table(self) -> list[tuple[str, list[int], str | None, int]]:
        """Each gate's name and qubits, whether its angle is from "x" or "w", and its index there."""
        circuit = self.layer.parametrized_circuit.circuit
        rows = []
        for gate in circuit.data:
            source = (gate.params[0].vector.name, gate.params[0].index) if gate.params else (None, 0)
            rows.append((gate.name, [circuit.find_bit(qubit).index for qubit in gate.qubits], *source))
        return rows

    @cached_property
    def pairs(self) -> list[tuple[int, ...]]:
        """The qubits of one layer's entangling gates."""
        pairs = [tuple(qubits) for _, qubits, _, _ in self.table if len(qubits) == 2]
        return pairs[: len(pairs) // self.n_layers]

    def gates(self, x: Any, w: Any) -> Iterator[tuple[str, list[int], Any]]:
        """(name, qubits, angle), for inputs ``x[..., i]`` and flat weights ``w`` of any array library."""
        for name, qubits, vector, index in self.table:
            if vector is None:
                yield name, qubits, None
            else:
                yield name, qubits, x[..., index] if vector == "x" else w[index]


def by_autograd(function: TorchCircuit, x: th.Tensor, w: th.Tensor) -> Passes:
    leaves = x.detach().requires_grad_(), w.detach().requires_grad_()

    def passes() -> tuple[float, np.ndarray]:
        total = function(*leaves).sum()
        return total.item(), th.autograd.grad(total, leaves)[1].numpy()

    return passes


def _qnode(ansatz: Ansatz, parities: list[list[int]], device: Any, **options: Any) -> TorchCircuit:
    import pennylane as qml

    kinds = {"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "cz": qml.CZ, "cx": qml.CNOT, "rzz": qml.IsingZZ}

    @qml.qnode(device, interface="torch", **options)
    def circuit(x: th.Tensor, w: th.Tensor) -> list[Any]:
        for name, qubits, angle in ansatz.gates(x, w):
            kinds[name](*([] if angle is None else [angle]), wires=qubits)
        return [qml.expval(qml.prod(*map(qml.Z, qubits))) for qubits in parities]

    return lambda x, w: th.stack(circuit(x, w), dim=-1).float()


def pennylane(n_qubits: int, n_layers: int, parities: list[list[int]], **variant: str) -> TorchCircuit:
    """``default.qubit`` with backpropagation, broadcast over the batch. Each output is Z on a list of qubits."""
    import pennylane as qml

    device = qml.device("default.qubit", wires=n_qubits)
    return _qnode(Ansatz(n_qubits, n_layers, **variant), parities, device, diff_method="backprop")


def default_qubit(ansatz: Ansatz, x: th.Tensor, w: th.Tensor) -> Passes:
    each_qubit = [[qubit] for qubit in range(ansatz.n_qubits)]
    circuit = pennylane(ansatz.n_qubits, ansatz.n_layers, each_qubit, entangler=ansatz.entangler, topology=ansatz.topology)
    return by_autograd(circuit, x, w)


def lightning(ansatz: Ansatz, x: th.Tensor, w: th.Tensor) -> Passes:
    """``lightning.qubit`` in single precision, with one adjoint pass for all outputs."""
    import pennylane as qml

    device = qml.device("lightning.qubit", wires=ansatz.n_qubits, c_dtype=np.complex64)
    each_qubit = [[qubit] for qubit in range(ansatz.n_qubits)]
    circuit = _qnode(ansatz, each_qubit, device, diff_method="adjoint", device_vjp=True)
    return by_autograd(lambda rows, weights: th.stack([circuit(row, weights) for row in rows]), x, w)


def qulacs(ansatz: Ansatz, x: th.Tensor, w: th.Tensor) -> Passes:
    """``backprop``, in its only precision, float64. Qulacs's rotations turn the other way."""
    from qulacs import Observable, ParametricQuantumCircuit, QuantumState

    n = ansatz.n_qubits
    circuit = ParametricQuantumCircuit(n)
    state = QuantumState(n)
    total_z = Observable(n)
    for name, qubits, angle in ansatz.gates(x[0].numpy(), w.detach().numpy()):
        if angle is None:
            (circuit.add_CZ_gate if name == "cz" else circuit.add_CNOT_gate)(*qubits)
        elif name == "rzz":
            circuit.add_parametric_multi_Pauli_rotation_gate(qubits, [3, 3], -angle)
        else:
            getattr(circuit, f"add_parametric_{name.upper()}_gate")(*qubits, -angle)
    for qubit in range(n):
        total_z.add_operator(1, f"Z {qubit}")

    # Qulacs numbers the angles in the order of their gates. Those of the inputs are set anew for each sample.
    is_input = np.array([vector == "x" for _, _, vector, _ in ansatz.table if vector])
    input_positions = np.flatnonzero(is_input).tolist()
    rows = (-x).tolist()

    def passes() -> tuple[float, np.ndarray]:
        total = 0.0
        gradient = np.zeros(len(is_input))
        for row in rows:
            for position, angle in zip(input_positions, row, strict=True):
                circuit.set_parameter(position, angle)
            state.set_zero_state()
            circuit.update_quantum_state(state)
            total += total_z.get_expectation_value(state)
            gradient -= circuit.backprop(total_z)
        return total, gradient[~is_input]

    return passes


def fastqml(ansatz: Ansatz, x: th.Tensor, w: th.Tensor) -> Passes:
    """Its fused layers, each one product with a dense matrix."""
    from fastqml import gate_fusion as fusion

    n = ansatz.n_qubits
    where = (x.device, x.dtype)
    commute = fusion.cry_commute if ansatz.entangler == "cx" else fusion.diagonal_commute
    plans = fusion.compute_two_qubit_plans(ansatz.pairs, n, *where, commute_fn=commute)
    build_fixed = fusion.build_cnot_4x4 if ansatz.entangler == "cx" else fusion.build_cz_4x4
    fixed = [build_fixed(plan["n_pairs"], *where) for plan in plans]
    per_layer = 3 * n + (len(ansatz.pairs) if ansatz.entangler == "rzz" else 0)
    signs = 1.0 - 2 * (th.arange(2**n)[:, None] >> th.arange(n - 1, -1, -1) & 1)  # (2**n, n): Z on each qubit

    def circuit(x: th.Tensor, w: th.Tensor) -> th.Tensor:
        # The state is its real and its imaginary part, each (B, 2, ..., 2), and starts as |0...0>.
        real = (th.arange(2**n) == 0).float().repeat(len(x), 1).reshape(len(x), *[2] * n)
        state = real, th.zeros_like(real)
        for layer, weights in enumerate(w.split(per_layer)):
            about_x, about_y, about_z = weights[: 3 * n].view(n, 3).T
            gates = th.complex(*fusion.build_ry_rz_gates(about_y, about_z)) @ th.complex(*fusion.build_rx_gates(about_x))
            state = fusion.apply_su2_layer(*state, gates.real.contiguous(), gates.imag.contiguous())
            if layer == ansatz.n_layers:  # the closing rotations have no entangler or inputs after them
                break
            for plan, pair_gates in zip(plans, fixed, strict=True):
                if ansatz.entangler == "rzz":
                    pair_gates = fusion.build_ising_zz_4x4(weights[3 * n :][plan["k_idx"]])
                state = fusion.apply_disjoint_two_qubit_layer(*state, plan, *pair_gates)
            state = fusion.apply_per_batch_su2_chain(*state, *fusion.build_rx_per_batch(x[:, layer * n : (layer + 1) * n]))
        return (state[0].square() + state[1].square()).flatten(1) @ signs

    return by_autograd(circuit, x, w)


def tensorcircuit(ansatz: Ansatz, x: th.Tensor, w: th.Tensor) -> Passes:
    """Under JAX's jit and vmap."""
    import jax
    import tensorcircuit as tc

    tc.set_backend("jax")
    n = ansatz.n_qubits

    def run(state: Any, gates: Iterator[tuple[str, list[int], Any]]) -> Any:
        circuit = tc.Circuit(n, inputs=state)
        for name, qubits, angle in gates:
            getattr(circuit, name)(*qubits, **({} if angle is None else {"theta": angle}))
        return circuit

    def one_layer(state: Any, parameters: Any) -> tuple[Any, None]:
        return run(state, islice(ansatz.gates(*parameters), 4 * n + len(ansatz.pairs))).state(), None

    def total_z(row: Any, weights: Any) -> Any:
        if n <= MAX_UNROLLED:
            circuit = run(None, ansatz.gates(row, weights))
        else:
            by_layer = row.reshape(ansatz.n_layers, -1), weights[: -3 * n].reshape(ansatz.n_layers, -1)
            state, _ = jax.lax.scan(one_layer, tc.Circuit(n).state(), by_layer)
            circuit = run(state, islice(ansatz.gates(row, weights[-3 * n :]), 3 * n))
        return sum(circuit.expectation_ps(z=[qubit]).real for qubit in range(n))

    def batch_total(rows: Any, weights: Any) -> Any:
        return jax.vmap(total_z, (0, None))(rows, weights).sum()

    compiled = jax.jit(jax.value_and_grad(batch_total, (0, 1)))
    arrays = [jax.numpy.asarray(tensor.detach().numpy()) for tensor in (x, w)]

    def passes() -> tuple[float, np.ndarray]:
        total, (_, gradient) = jax.block_until_ready(compiled(*arrays))
        return float(total), np.asarray(gradient)

    return passes
