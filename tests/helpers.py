"""What several test files share: small envs, random circuits, and ways to run commands."""

import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import SparsePauliOp, Statevector, random_pauli_list
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecTransposeImage

from sb3_quantum import cli
from sb3_quantum.config.files import load_setting
from sb3_quantum.runs import train as training
from sb3_quantum.runs.options import RunOptions

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
PONG, BREAKOUT = "PongNoFrameskip-v4", "BreakoutNoFrameskip-v4"
GATES = {
    name: gate
    for name, gate in get_standard_gate_name_mapping().items()
    if name not in ("measure", "reset", "delay", "global_phase")
}


class Static(gym.Env):
    """Random frames and rewards, in short episodes that end or time out."""

    def __init__(self, side=36, ending=0.1):
        self.observation_space = gym.spaces.Box(0, 255, (side, side, 1), np.uint8)
        self.action_space, self.ending = gym.spaces.Discrete(3), ending

    def frame(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.frame(), {}

    def step(self, action):
        terminated, truncated = (self.np_random.random(2) < self.ending).tolist()
        return self.frame(), self.np_random.normal() + (action == 1), terminated, truncated, {}


def static_env(n_envs=1, **options):
    return VecTransposeImage(VecFrameStack(DummyVecEnv([lambda: Monitor(Static(**options))] * n_envs), 4))


def random_circuit(seed, n_qubits=3, n_gates=12):
    """Standard gates on shared parameters and expressions, with random Pauli sums: arguments for QuantumLayer."""
    rng, x, w = np.random.default_rng(seed), list(ParameterVector("z", 2)), list(ParameterVector("a", 3))
    angles = [*x, *w, x[0] * w[1], 0.3 - 2 * w[2], (x[1] - w[0]).sin() * x[0], 1 / (2 + w[0] * w[0]), 0.7]
    circuit = QuantumCircuit(n_qubits)
    for parameter in x + w:
        circuit.ry(parameter, int(rng.integers(n_qubits)))
    fitting = [gate for gate in GATES.values() if gate.num_qubits <= n_qubits]
    for index in rng.integers(len(fitting), size=n_gates):
        gate = fitting[index]
        values = [angles[i] for i in rng.integers(len(angles), size=len(gate.params))]
        circuit.append(gate.base_class(*values), rng.permutation(n_qubits)[: gate.num_qubits].tolist())
    paulis = [random_pauli_list(n_qubits, 3, seed=rng, phase=False) for _ in range(2)]
    return circuit, x[::-1], w, [SparsePauliOp(terms, rng.normal(size=3)) for terms in paulis]


def by_statevector(layer, inputs):
    circuit, input_params, weight_params = layer.parametrized_circuit
    rows = [dict(zip(input_params + weight_params, row + layer.weight.tolist(), strict=True)) for row in inputs.tolist()]
    states = [Statevector(circuit.assign_parameters(row)) for row in rows]
    return np.array([[state.expectation_value(op).real for op in layer.observables] for state in states])


def scrambled(layer):
    """With weights of order 1: at the initial ones many errors cancel."""
    layer.weight.data = th.randn(len(layer.weight), generator=th.Generator().manual_seed(1))
    return layer


def values_and_gradients(function, inputs, weights, upstream=None):
    leaves = [tensor.detach().clone().requires_grad_() for tensor in (inputs, weights)]
    values = function(*leaves)
    upstream = th.linspace(-1, 2, values.numel()).reshape(values.shape).to(values) if upstream is None else upstream
    return values.detach(), *th.autograd.grad(values, leaves, upstream)


def same_weights(first, second):
    a, b = first.policy.state_dict(), second.policy.state_dict()
    return a.keys() == b.keys() and all(th.equal(a[key], b[key]) for key in a)


def python(*arguments, status=0, **options):
    """Run Python in a new process, and return all that it printed."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def command(*arguments):
    """Run sb3-quantum in this process, and return its exit status."""
    with pytest.raises(SystemExit) as ending:
        cli.main(list(map(str, arguments)))
    return ending.value.code


def train(setting, env_id, out, *, overrides=None, progress=None, eval_every=None, device="auto", **options):
    """Train as the command does, and return the run's record."""
    return training.train(
        load_setting(setting, env_id, overrides, **options), out, RunOptions(device=device, eval_every=eval_every), progress
    )


def zoo(script, *arguments):
    """Run one of RL Zoo's scripts in this process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [script, *map(str, arguments)])
        patch.delitem(sys.modules, f"rl_zoo3.{script}", raising=False)
        runpy.run_module(f"rl_zoo3.{script}", run_name="__main__")


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def sets(**overrides):
    return [f"--set={key.replace('__', '.')}={value}" for key, value in overrides.items()]
