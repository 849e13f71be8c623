"""Put stacked frames into the memory layout that the encoders work in, and take them out of it."""

import numpy as np
import torch as th

from sb3_quantum.jit import kernel
from sb3_quantum.torch_internals import is_eager


def channels_last(images: th.Tensor) -> th.Tensor:
    """``images`` with each pixel's channels side by side in memory, which is much the faster layout on CPUs."""
    if images.is_cpu and images.dtype == th.uint8 and is_eager(images) and images.is_contiguous() and len(images):
        batch, channels, height, width = images.shape
        rows = th.arange(batch * channels, device="cpu").view(batch, channels)
        return stack_frames(images.view(-1, height, width), rows)
    return images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)  # vmap refuses a memory_format


def stack_frames(frames: th.Tensor, rows: th.Tensor) -> th.Tensor:
    """Gather single frames into stacks.

    :param frames: bytes, ``(N, height, width)``.
    :param rows: ``(B, C)`` indices into them.
    :return: a new tensor ``(B, C, height, width)``, laid out ``channels_last``.
    """
    if not (frames.is_cpu and rows.shape[1] == 4 and is_eager(frames)):
        return frames[rows].contiguous(memory_format=th.channels_last)
    stacks = np.empty((len(rows), *frames.shape[1:], 4), np.uint8)
    _interleave(frames.numpy().reshape(len(frames), -1), rows.numpy(), stacks.reshape(len(rows), -1).view("<u4"))
    return th.from_numpy(stacks).permute(0, 3, 1, 2)


@kernel
def _interleave(pixels: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Pack four frames' bytes into one word a pixel: one vectorised pass, where a transposing copy takes ten times longer."""
    for sample in range(len(rows)):
        a = pixels[rows[sample, 0]]
        b = pixels[rows[sample, 1]]
        c = pixels[rows[sample, 2]]
        d = pixels[rows[sample, 3]]
        words = out[sample]
        for i in range(len(words)):
            words[i] = np.uint32(a[i]) | np.uint32(b[i]) << 8 | np.uint32(c[i]) << 16 | np.uint32(d[i]) << 24


def separate_frames(stacks: np.ndarray) -> np.ndarray:
    """A copy of the bytes ``stacks`` ``(B, C, height, width)`` with each frame in one piece, whatever their layout."""
    pixels = stacks.transpose(0, 2, 3, 1)
    if not (pixels.shape[-1] == 4 and pixels.flags.c_contiguous):
        return stacks.copy()
    frames = np.empty(stacks.shape, np.uint8)
    _deinterleave(pixels.reshape(len(pixels), -1).view("<u4"), frames.reshape(len(frames), 4, -1))
    return frames


@kernel
def _deinterleave(words: np.ndarray, out: np.ndarray) -> None:
    """Unpack each pixel's word into four frames: the reverse of ``_interleave``."""
    for sample in range(len(words)):
        for frame in range(4):
            source = words[sample]
            target = out[sample, frame]
            for i in range(len(source)):
                target[i] = source[i] >> np.uint32(8 * frame)
