"""Kernels that give equal windows, or equal pixels, the same id. The ids count up in the order of first appearance."""

import numpy as np

from sb3_quantum.jit import kernel

UNSEEN = -1
HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)  # 2^64 divided by the golden ratio


@kernel
def number_windows(words: np.ndarray, origins: np.ndarray, offsets: tuple[np.uint32, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Find the distinct windows of a batch. The hash only says where to look: windows are compared in full.

    :param words: ``(B, n_words)`` unsigned integers: each sample's pixels, or the ids of the layer below.
    :param origins: ``(n_places,)``: where in a sample each window starts.
    :param offsets: where a window's words lie, from its origin. As a tuple, they let the compiler unroll the loops.
    :return: the distinct windows ``(n_windows, n_taps)``, and each place's window ``(B, n_places)``.
    """
    # A hash table with linear probing, whose slots hold rows of `windows`.
    total = len(words) * len(origins)
    bits = 1 + int(np.ceil(np.log2(total)))  # the hash table is at most half full
    slots = np.full(1 << bits, UNSEEN, np.int32)
    windows = np.empty((total, len(offsets)), words.dtype)
    ids = np.empty((len(words), len(origins)), np.uint32)
    count = 0
    for sample in range(len(words)):
        for place, origin in enumerate(origins):
            # Most windows equal the one at the same place in the sample before.
            if sample:
                difference = words.dtype.type(0)
                for offset in offsets:
                    difference |= words[sample, origin + offset] ^ words[sample - 1, origin + offset]
                if not difference:
                    ids[sample, place] = ids[sample - 1, place]
                    continue

            # Write the window into the next free row, which it keeps only if it is new.
            hashed = np.uint64(0)
            factor = np.uint64(1)
            for tap, offset in enumerate(offsets):
                word = words[sample, origin + offset]
                windows[count, tap] = word
                factor *= HASH_FACTOR
                hashed += (word ^ (word >> np.uint64(32))) * factor
            slot = np.int64(hashed >> np.uint64(64 - bits))
            while slots[slot] != UNSEEN and not _rows_equal(windows, np.uint32(slots[slot]), np.uint32(count), offsets):
                slot = (slot + 1) & (len(slots) - 1)
            if slots[slot] == UNSEEN:
                slots[slot] = count
                count += 1
            ids[sample, place] = slots[slot]
    return windows[:count], ids


@kernel
def _rows_equal(matrix: np.ndarray, first: int, second: int, offsets: tuple[np.uint32, ...]) -> bool:
    """Whether two rows are equal. ``offsets`` only gives their length, as a constant that the compiler knows."""
    difference = matrix.dtype.type(0)
    for column in range(len(offsets)):
        difference |= matrix[first, column] ^ matrix[second, column]
    return not difference


@kernel
def number_taps(windows: np.ndarray, n_pixels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the distinct pixels under each tap of the distinct windows.

    :param windows: ``(n_windows, n_taps)``: the id of the pixel under each tap of each window.
    :param n_pixels: the number of pixel ids.
    :return: ``pixels``, ``counts`` and ``positions``. ``pixels[tap, :counts[tap]]`` are those under a tap, and
        ``positions[tap, window]`` is where in that list a window's own pixel stands.
    """
    n_windows, n_taps = windows.shape
    pixels = np.empty((n_taps, n_windows), np.uint32)
    positions = np.empty((n_taps, n_windows), np.uint32)
    counts = np.empty(n_taps, np.int64)
    position_of = np.empty(n_pixels, np.int32)
    for tap in range(n_taps):
        position_of[:] = UNSEEN
        count = 0
        for window in range(n_windows):
            # Give a new pixel the position `count`. This avoids an `if`, which the processor could not predict.
            pixel = windows[window, tap]
            is_new = position_of[pixel] == UNSEEN
            position_of[pixel] += is_new * (count - UNSEEN)
            positions[tap, window] = position_of[pixel]
            pixels[tap, count] = pixel
            count += is_new
        counts[tap] = count
    return pixels, counts, positions
