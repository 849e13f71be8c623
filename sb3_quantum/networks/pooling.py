"""Halve an image's sides, several times faster than ``avg_pool2d``."""

import numpy as np
import torch as th

from sb3_quantum.jit import kernel
from sb3_quantum.networks.layout import channels_last
from sb3_quantum.torch_internals import is_eager


def sum_2x2(frames: th.Tensor) -> th.Tensor:
    """From ``(B, C, height, width)`` to sums ``(B, height // 2, width // 2, C)``. Sums of bytes are divided by 255."""
    pixels = channels_last(frames).permute(0, 2, 3, 1)
    batch, height, width, channels = pixels.shape
    if pixels.dtype == th.uint8 and channels == 4 and pixels.is_cpu and is_eager(pixels):
        sums = np.empty((batch, height // 2, width // 2, 4), np.float32)
        words = pixels.numpy().view("<u4").reshape(batch, height, width)
        _sum_stacks(words, sums.reshape(batch, height // 2, width // 2 * 4))
        return th.from_numpy(sums)

    # Elsewhere in torch: drop an odd last row or column, add pairs of rows, and then pairs of columns.
    pixels = pixels[:, : height // 2 * 2, : width // 2 * 2]
    is_bytes = pixels.dtype == th.uint8
    rows = (pixels[:, ::2].float() if is_bytes else pixels[:, ::2]) + pixels[:, 1::2]
    pooled = rows[:, :, ::2] + rows[:, :, 1::2]
    return pooled.div_(255) if is_bytes else pooled


@kernel
def _sum_stacks(words: np.ndarray, out: np.ndarray) -> None:
    """``words`` holds the four frames' bytes of each pixel. Their sums lie side by side in one word, and never carry."""
    packed = np.empty(words.shape[2] // 2, np.uint64)
    sums = packed.view(np.uint16)
    for sample in range(len(out)):
        for row in range(out.shape[1]):
            upper = words[sample, 2 * row]
            lower = words[sample, 2 * row + 1]
            for column in range(len(packed)):
                left = 2 * column
                right = 2 * column + 1
                packed[column] = _widen(upper[left]) + _widen(upper[right]) + _widen(lower[left]) + _widen(lower[right])
            for index in range(len(sums)):
                out[sample, row, index] = np.float32(sums[index]) / np.float32(255)


@kernel
def _widen(word: int) -> np.uint64:
    """Give each of four bytes 16 bits."""
    halves = (np.uint64(word) | np.uint64(word) << np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    return (halves | halves << np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
