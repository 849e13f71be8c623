"""Triton chooses between its interpreter and its compiler at import, so each runs in a process of its own."""

import json
import os
import sys

import numpy as np
import pytest
import torch as th

from sb3_quantum import QuantumLayer, layered_circuit
from tests.helpers import DATA, ROOT, python, random_model, scrambled, values_and_gradients


def interpret():
    from sb3_quantum.quantum.triton_kernels import TritonSimulator

    for case in json.loads((DATA / "circuit_vectors.json").read_text())[:4]:
        fused = TritonSimulator(QuantumLayer(*layered_circuit(case["n_qubits"], case["n_layers"])).ideal.program)
        results = values_and_gradients(fused, *(th.tensor(case[key]) for key in ("inputs", "weights", "upstream")))
        for result, key in zip(results, ("z", "grad_inputs", "grad_weights"), strict=True):
            np.testing.assert_allclose(result, case[key], atol=1e-5, rtol=0)
    layer = scrambled(QuantumLayer(*random_model(3, n_gates=5)))
    layer.ideal.use_triton(layer.weight)
    arguments = th.randn(1, layer.ideal.angles.n_columns), layer.weight
    by_triton, by_numba = (values_and_gradients(kernels, *arguments) for kernels in (layer.ideal.fused, layer.ideal.cpu))
    th.testing.assert_close(by_triton, by_numba, atol=1e-5, rtol=0)


def compile_for_h100():
    import triton
    from triton.backends.compiler import GPUTarget

    from sb3_quantum.quantum import triton_kernels

    for kernel in (triton_kernels.forward, triton_kernels.backward):
        for size, warps in ((16, 1), (1 << triton_kernels.MOST_QUBITS, 16)):
            kinds = {"blocks": "*i32", "gates": "*i32", "terms": "*i32"}
            signature = {
                n: "constexpr" if n.isupper() else "i32" if n[:2] == "n_" else kinds.get(n, "*fp32") for n in kernel.arg_names
            }
            source = triton.compiler.ASTSource(kernel, signature, {"SIZE": size, kernel.arg_names[-1]: 128})
            assert triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": warps}).asm["cubin"]


@pytest.mark.parametrize("check", ["interpret", "compile_for_h100"])
def test_kernels(check, tmp_path):
    pytest.importorskip("triton")
    env = os.environ | {"TRITON_INTERPRET": str(int(check == "interpret")), "TRITON_HOME": str(tmp_path)}
    assert "checked" in python("-m", "tests.quantum.test_triton", check, env=env, cwd=ROOT)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("checked")
