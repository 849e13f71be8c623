"""The arithmetic: values and first derivatives of a lowered circuit, in Numba, in Triton and in torch operations.

``selection`` chooses among the three. ``cpu`` calls the Numba kernels, whose entry points are in ``statevector`` and
``density``. These names recur in them:

- ``columns``: the numbers ``(B, n_columns)`` that differ by sample, which are usually just the inputs.
- ``upstream``: the gradient ``(B, n_outputs)`` of the outputs, which torch calls ``grad_output``.
- ``state``, ``adjoint``: the two vectors of the adjoint method, in the layout that ``lanes`` describes.
- ``tile``: the samples that share the 16 SIMD lanes.
- ``trig``: the cosine and sine of half of each rotation's angle, from ``rotations.shared_trig``.
- ``signs``: the table of parity signs, from ``lanes.sign_table``.
- ``ar``, ``ai``, ``br``, ``bi``: the real and imaginary parts of the complex numbers a and b.
"""
