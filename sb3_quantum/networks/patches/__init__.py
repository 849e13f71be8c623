"""Convolutions that are computed once for each distinct patch of a batch.

Game frames are mostly background, and equal patches give equal activations. So an image batch is held as a *table*
of its distinct pixel vectors and a grid of *ids*, which say where each row of the table appears:

- ``numbering`` finds the distinct windows that a convolution sees, and the distinct pixels under each of its *taps*
  (a tap is one position in the window, so a 3x3 convolution has nine);
- ``packing`` lays out the weights by tap;
- ``products`` multiplies each such pixel by its tap's weights once, and sums the products for each window;
- ``operation`` makes a chain of such layers one differentiable torch operation.

The result is that of the dense convolutions, in float32, up to the order of summation.
"""
