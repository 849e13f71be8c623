import json

import numpy as np
import pytest
import torch as th
from qiskit import qasm3, qpy, transpile
from qiskit.circuit.library import real_amplitudes
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Pauli, Statevector
from qiskit_machine_learning.circuit.library import raw_feature_vector
from stable_baselines3 import DQN

import sb3_quantum as sq
from sb3_quantum.networks.circuit_json import circuit_from_json, circuit_to_json, fingerprint
from sb3_quantum.networks.own_circuit import read_circuit
from sb3_quantum.networks.parts import acting_trunk
from tests.helpers import by_statevector, random_circuit, scrambled


def trunk(**options):
    return acting_trunk(DQN(sq.QuantumMlpPolicy, "CartPole-v1", buffer_size=9, policy_kwargs=options))


def assert_same_outputs(layer, parts, observables=None):
    """``layer`` computes what Qiskit does for the circuit ``parts``."""
    inputs = th.randn(3, len(parts[1]))
    expected = by_statevector(scrambled(sq.QuantumLayer(*parts, observables or layer.observables)), inputs)
    np.testing.assert_allclose(scrambled(layer)(inputs).detach(), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_any_circuit_is_stored_with_its_own_gates(seed):
    *parts, observables = random_circuit(seed)
    stored = circuit_to_json(read_circuit(tuple(parts)))
    rebuilt = circuit_from_json(json.loads(json.dumps(stored)))
    assert [item.name for item in rebuilt.circuit.data] == [item.name for item in parts[0].data]
    assert fingerprint(stored) != fingerprint(circuit_to_json(read_circuit(random_circuit(seed + 1)[:3])))
    assert_same_outputs(sq.QuantumLayer(*rebuilt, observables), parts)


def test_amplitude_encoding_is_stored():
    features, ansatz = raw_feature_vector(4), real_amplitudes(2, reps=1)
    stored = circuit_to_json(read_circuit((features.compose(ansatz), features.parameters, ansatz.parameters)))
    layer = sq.QuantumLayer(*circuit_from_json(stored), "ZZ", initial_weights=[0.1, 0.2, 0.3, 0.4])
    state = Statevector(np.arange(1, 5) / 30**0.5).evolve(ansatz.assign_parameters([0.1, 0.2, 0.3, 0.4]))
    assert layer(th.arange(1.0, 5)).item() == pytest.approx(state.expectation_value(Pauli("ZZ")).real, abs=1e-5)


@pytest.mark.parametrize("name", ["Mine.QASM", "mine.qpy"])
def test_a_file_gives_its_circuit_with_the_parameters_in_order(name, tmp_path):
    parts, file = sq.layered_circuit(3, 4, entangler="cx"), tmp_path / name  # more than ten inputs and weights
    if name.endswith("qpy"):
        with file.open("wb") as stream:
            qpy.dump(parts.circuit, stream)
    else:
        file.write_bytes(qasm3.dumps(parts.circuit).replace("\n", "\r\n").encode("utf-8-sig"))
    assert_same_outputs(trunk(circuit=str(file)).core, parts)
    assert len(trunk(circuit=str(file), circuit_kwargs={"inputs": "w"}).core.weight) == 12


def test_a_function_gives_its_circuit_and_has_its_controls(lab):
    own = {"circuit": "lab:ansatz", "circuit_kwargs": {"depth": 3}}
    circuit = trunk(**own).core
    assert_same_outputs(circuit, __import__("lab").ansatz(3))
    separable = trunk(**own, entangle=False).core
    assert separable.parametrized_circuit.circuit.count_ops() == {"ry": 6, "rx": 6} and len(separable.weight) == 12
    assert len(trunk(**own, classical_core=True).core.weight) == len(circuit.weight) == 15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"circuit": "lab.ansatz"}, "module:function"),
        ({"circuit": "lab:absent"}, "Cannot import 'lab:absent'"),
        ({"circuit": "lab:Sign"}, "result of lab:Sign must be a QuantumCircuit"),
        ({"circuit": "lab:ansatz", "circuit_kwargs": {"dept": 1}}, "dept"),
        ({"circuit": "absent.qasm"}, "no circuit file"),
        ({"circuit": "broken.qasm"}, "broken.qasm does not hold one circuit"),
        ({"circuit": "broken.qpy"}, "broken.qpy does not hold one circuit"),
        ({"circuit": "other.qasm"}, "circuit_kwargs.inputs"),
        ({"circuit": "other.qasm", "circuit_kwargs": {"inputs": "a"}}, "unitary"),
    ],
)
def test_a_bad_source_is_named(options, message, lab, tmp_path):
    for name in ("broken.qasm", "broken.qpy"):
        (tmp_path / name).write_text("not a circuit")
    (tmp_path / "other.qasm").write_text('include "stdgates.inc"; input float a; qubit q; rx(a) q; reset q;')
    with pytest.raises(ValueError, match=message):
        trunk(**options)


def test_a_transpiled_circuit_keeps_its_observables_in_an_export(tmp_path):
    circuit, inputs, weights = sq.layered_circuit(2, 1)
    placed = transpile(circuit, GenericBackendV2(3, seed=0), initial_layout=[2, 0], optimization_level=0)
    env = sq.make_env("PongNoFrameskip-v4")
    model = DQN(sq.QuantumCnnPolicy, env, buffer_size=9, policy_kwargs={"circuit": (placed, inputs, weights)})
    sq.export_agent(model, tmp_path / "agent", episodes=0, bare=True)
    assert_same_outputs(acting_trunk(sq.load_agent(tmp_path / "agent")).core, (circuit, inputs, weights), ["IZ", "ZI"])
