"""Layers that were pickled whole, by this release and by earlier ones."""

import copy
import gzip
import pickle
import sys
from pathlib import Path

import pytest
import torch as th

from sb3_quantum import QuantumLayer
from tests.helpers import random_circuit, scrambled, values_and_gradients

RATES = {"depolarizing": 0.02, "amplitude_damping": 0.05, "readout": 0.03}


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the files hold Python 3.11's bytecode")
@pytest.mark.parametrize("commit", ["7937a41", "667be1b"])
def test_what_a_release_pickled_still_runs(commit):
    with gzip.open(Path(__file__).parent / "data" / f"pickled_{commit}.pt.gz") as file:
        stored = th.load(file, weights_only=False)
    th.testing.assert_close(stored["policy"].q_net(th.ones(1, 4)), stored["q_values"])
    layers, inputs = stored["layers"], stored["inputs"]
    for name, layer in layers.items():
        assert (layer.is_ideal, layer.is_deterministic) == (name == "ideal", name in ("ideal", "rates", "device"))
        for each in (layer, pickle.loads(pickle.dumps(layer))):
            th.testing.assert_close(
                each(inputs), stored["outputs"][name], rtol=0, atol=1e-6 if layer.is_deterministic else 0.04
            )
    assert layers["noisy shots"].condition["shots"] == 100_000
    assert (layers["backend"].engine.gradient, layers["backend"].engine.queue.max_shots) == ("spsa", 10**7)

    anew = QuantumLayer(*layers["rates"].parametrized_circuit, layers["rates"].observables, noise=RATES)
    th.testing.assert_close(*(values_and_gradients(each.engine, inputs, th.ones(2)) for each in (layers["rates"], anew)))


@pytest.mark.parametrize(
    "options",
    [{}, {"noise": RATES}, {"shots": 9}, {"backend": "aer", "shots": 9}],
    ids=["ideal", "noise", "shots", "backend"],
)
@pytest.mark.parametrize("outputs", [{}, {"probabilities": [2, 0], "interpret": lambda k: k % 3, "output_shape": 3}])
def test_copies_run_as_the_original(options, outputs):
    layer, inputs = scrambled(QuantumLayer(*random_circuit(0, n_gates=4)[:3], **options, **outputs)), th.randn(2, 2)
    results = []
    for each in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        th.manual_seed(1)
        results.append(each(inputs))
        assert each.condition == layer.condition and th.equal(results[0], results[-1])


def test_the_numpy_network_pickles_by_itself():
    network = QuantumLayer(*random_circuit(0)).neural_network
    expected = network.forward([1, 2], [3, 4, 5])
    assert (pickle.loads(pickle.dumps(network)).forward([1, 2], [3, 4, 5]) == expected).all()


def test_pickles_keep_their_keys():
    layer = QuantumLayer(*random_circuit(0, n_gates=4), backend="aer", shots=9)
    assert layer.__getstate__()["model"] is layer.parametrized_circuit
    runner = layer.engine.queue.runner
    assert runner.__getstate__()["device"] is runner.backend


def test_a_newer_pickle_asks_for_an_upgrade():
    layer = QuantumLayer(*random_circuit(0))
    with pytest.raises(ValueError, match="Upgrade"):
        layer.__setstate__(layer.__getstate__() | {"_pickle_version": 99})
