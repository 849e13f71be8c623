"""How time and memory grow with the qubits, for one sample and for a batch."""

import tracemalloc

import torch as th
from benchmarks.common import BATCH, both_passes, milliseconds
from benchmarks.cpu_time import least_milliseconds

from sb3_quantum import QuantumLayer, layered_circuit

threads = th.get_num_threads()
print("Forward and backward, 4 layers. Times are in ms: CPU time on one thread, and wall time on more.")
print(f"qubits  one sample  batch {BATCH}  on {threads} threads  memory on one thread, MB")
for n in range(4, 21, 2):
    layer = QuantumLayer(*layered_circuit(n, 4))
    one = both_passes(layer, th.randn(1, 4 * n))
    batch = both_passes(layer, th.randn(BATCH, 4 * n))

    th.set_num_threads(1)
    one()
    one_time = least_milliseconds(one)
    batch_time = least_milliseconds(batch)

    tracemalloc.start()
    (batch if n < 16 else one)()  # a wide circuit takes its samples one by one
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    th.set_num_threads(threads)
    threaded_time = milliseconds(batch, 0.2, warm_up=False)
    print(f"{n:6} {one_time:11.2f} {batch_time:9.2f} {threaded_time:13.2f} {peak_bytes / 1e6:25.2f}", flush=True)
