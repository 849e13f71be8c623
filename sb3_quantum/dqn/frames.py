"""A ring of single frames, from which stacks are gathered by number."""

from typing import NamedTuple, TypedDict

import numpy as np
import torch as th

from sb3_quantum import checks
from sb3_quantum.networks.layout import stack_frames

BLANK = -1  # the number of the all-zero frame that pads a new episode's stack
COPY_CHUNK = 4096  # the frames that a growing ring copies at a time, which bounds the memory in between


class PickledRing(TypedDict):
    used: np.ndarray  # the rows that have been written to, after the blank one
    capacity: int
    count: int


class FrameRing:
    """Frames numbered as they arrive. Frame ``i`` lies in row ``1 + i % capacity``; row 0 stays blank."""

    def __init__(self, capacity: int, shape: tuple[int, ...]) -> None:
        self.pixels = th.from_numpy(np.zeros((1 + capacity, *shape), np.uint8))
        self.count = 0  # the frames that were ever appended

    def __getstate__(self) -> PickledRing:
        """Only the rows in use, and as NumPy, which pickles without a copy and opens without a GPU."""
        return {"used": self.pixels[: 1 + self.count].cpu().numpy(), "capacity": self.capacity, "count": self.count}

    def __setstate__(self, state: PickledRing) -> None:
        pixels = state["used"]
        self.count = state["count"]
        if len(pixels) <= state["capacity"]:  # the ring was not full yet
            pixels = np.zeros((1 + state["capacity"], *pixels.shape[1:]), np.uint8)
            pixels[: len(state["used"])] = state["used"]
        self.pixels = th.from_numpy(pixels)

    @property
    def capacity(self) -> int:
        return len(self.pixels) - 1

    def move_to(self, device: th.device) -> None:
        """Keep the frames on a CUDA device if they take at most half of its free memory, so that no batch is copied there."""
        if device.type == "cuda" and self.pixels.is_cpu and self.pixels.nbytes <= th.cuda.mem_get_info(device)[0] // 2:
            self.pixels = self.pixels.to(device)

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        """The rows of ``pixels`` in which the frames with these numbers lie."""
        return np.where(numbers == BLANK, 0, 1 + numbers % self.capacity)

    def reserve(self, extra: int, oldest_needed: int) -> None:
        """Grow, if ``extra`` more frames would overwrite one that is needed. Only very short episodes cause that."""
        needed = self.count + extra - oldest_needed
        if needed > self.capacity:
            old = self.pixels
            kept = np.arange(oldest_needed, self.count)
            old_rows = self.rows(kept)
            capacity = needed + needed // 4
            checks.require_memory("The growing replay buffer", capacity * old[0].numel(), "Lower buffer_size.")
            self.pixels = old.new_zeros((1 + capacity, *old.shape[1:]))
            for start in range(0, len(kept), COPY_CHUNK):
                part = slice(start, start + COPY_CHUNK)
                self.pixels[self.rows(kept[part])] = old[old_rows[part]]

    def append(self, frames: np.ndarray) -> np.ndarray:
        """Store ``frames`` and return their numbers. Call :meth:`reserve` first, so that they fit."""
        numbers = np.arange(self.count, self.count + len(frames))
        first_row = 1 + self.count % self.capacity
        self.count += len(frames)

        # They follow one another up to the ring's end, and any others go on from its start.
        fitting = len(self.pixels) - first_row
        self._write(first_row, frames[:fitting])
        if len(frames) > fitting:
            self._write(1, frames[fitting:])
        return numbers

    def _write(self, first_row: int, frames: np.ndarray) -> None:
        rows = slice(first_row, first_row + len(frames))
        if self.pixels.is_cpu:
            self.pixels.numpy()[rows] = frames
        else:
            self.pixels[rows].copy_(th.from_numpy(np.ascontiguousarray(frames)), non_blocking=True)

    def stacks(self, numbers: np.ndarray) -> th.Tensor:
        """Gather ``(B, K)`` numbers into ``(B, K, height, width)``, laid out ``channels_last``."""
        return self.select(numbers).gather()

    def select(self, numbers: np.ndarray) -> "Selection":
        """The stacks with the frame numbers ``(B, K)``, to be gathered before any frame is added."""
        return Selection(self, th.from_numpy(self.rows(numbers)))


class Selection(NamedTuple):
    """Stacks that are not gathered yet. Only their rows then travel to a GPU, and a CUDA graph does the gathering."""

    ring: FrameRing
    rows: th.Tensor  # (B, K)

    def gather(self) -> th.Tensor:
        """The stacks ``(B, K, height, width)``, laid out ``channels_last``."""
        return stack_frames(self.ring.pixels, self.rows)
