"""Compile a Qiskit circuit to a *program*: the tables that the kernels run.

1. ``decompose`` rewrites the circuit in rotations, CX and CZ.
2. ``formulas`` and ``angles`` turn the gates' parameter expressions into tensor operations.
3. ``lowering`` builds an ideal ``Program``, with the help of ``frame`` and ``amplitudes``. Under noise, ``noise`` adds the
   errors and ``noisy_lowering`` builds a ``NoisyProgram``. Both formats are in ``programs``.

With shots or noise, ``bases`` groups the observables by the basis in which they are measured.
"""
