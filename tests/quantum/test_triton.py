"""Triton chooses between its interpreter and its compiler at import, so each runs in a process of its own."""

import json
import os
import sys

import numpy as np
import pytest
import torch as th

from sb3_quantum import QuantumLayer, layered_circuit
from sb3_quantum.quantum.kernels.selection import MAX_QUBITS_IN_TRITON
from tests.helpers import DATA, ROOT, python
from tests.quantum.circuits import assert_same_as_numba, entangled_layer, results_of


def interpret():
    from sb3_quantum.quantum.kernels.triton_statevector import TritonKernels

    for case in json.loads((DATA / "circuit_vectors.json").read_text())[:3]:
        choice = QuantumLayer(*layered_circuit(case["n_qubits"], case["n_layers"])).ideal.compiled.kernels
        results = results_of(TritonKernels(choice.program), *(th.tensor(case[k]) for k in ("inputs", "weights", "upstream")))
        for result, key in zip(results, ("z", "grad_inputs", "grad_weights"), strict=True):
            np.testing.assert_allclose(result, case[key], atol=1e-5, rtol=0)
    for seed, options in enumerate([{}, {"amplitudes": True, "probabilities": True}]):
        assert_same_as_numba(TritonKernels, entangled_layer(seed, 3, n_rounds=2, **options), batch=2, atol=1e-5)

    # The check that a GPU would run passes the real kernels.
    choice = QuantumLayer(*layered_circuit(2, 1)).ideal.compiled.kernels
    choice._require_agreement(TritonKernels(choice.program), th.device("cpu"), th.float32)


def compile_for_h100():
    import triton
    from triton.backends.compiler import GPUTarget

    from sb3_quantum.quantum.kernels import triton_statevector

    for kernel in (triton_statevector.forward, triton_statevector.backward):
        for size, amplitudes, warps in ((16, 16, 1), (1 << MAX_QUBITS_IN_TRITON, 0, 16)):
            kinds = {"blocks": "*i32", "gates": "*i32", "terms": "*i32"}
            signature = {
                n: "constexpr" if n.isupper() else "i32" if n[:2] == "n_" else kinds.get(n, "*fp32") for n in kernel.arg_names
            }
            constants = {"SIZE": size, "AMPLITUDES": amplitudes, "PROBABILITIES": bool(amplitudes), "WIDTH": 128}
            source = triton.compiler.ASTSource(kernel, signature, constants)
            assert triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": warps}).asm["cubin"]


@pytest.mark.parametrize("check", ["interpret", "compile_for_h100"])
def test_kernels(check, tmp_path):
    pytest.importorskip("triton")
    env = os.environ | {"TRITON_INTERPRET": str(int(check == "interpret")), "TRITON_HOME": str(tmp_path)}
    assert "checked" in python("-m", "tests.quantum.test_triton", check, env=env, cwd=ROOT)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("checked")
