"""Torch's devices: which one to train on, its precision, its generator, and copies that do not wait for it."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import get_device
from torch.utils._pytree import tree_map_only

Tree = TypeVar("Tree")
ALIGNMENT = 256  # bytes, as CUDA aligns what it allocates


def fastest_device(device: th.device | str, observation_space: spaces.Space) -> th.device:
    """Resolve ``"auto"`` to a GPU only for images. Without a CNN, launching a GPU's kernels takes longer than the CPU's work.

    :param device: ``"auto"``, or one of torch's devices.
    :param observation_space: what the network reads.
    :return: the device to train on.
    """
    return get_device("cpu" if device == "auto" and not _holds_images(observation_space) else device)


def _holds_images(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Dict):
        return any(_holds_images(part) for part in space.values())
    return is_image_space(space, normalized_image=True)


def precision(device: th.device) -> dict[str, str]:
    """Say how float32 tensors are multiplied. By torch's default, NVIDIA's convolutions round their inputs to TF32.

    :param device: where the tensors lie.
    :return: a format, such as ``"float32"`` or ``"tf32"``, for each of ``convolutions`` and ``products``.
    """
    backends: Any = th.backends
    if device.type == "cuda":
        convolutions = backends.cudnn.conv
        products = backends.cuda.matmul
    else:
        convolutions = backends.mkldnn.conv
        products = backends.mkldnn.matmul
    settings = {"convolutions": convolutions.fp32_precision, "products": products.fp32_precision}
    return {name: "float32" if setting in ("ieee", "none") else setting for name, setting in settings.items()}


def generator_state(device: th.device) -> th.Tensor:
    """The state of the generator that torch draws from on ``device``."""
    return th.get_rng_state() if device.type == "cpu" else th.get_device_module(device).get_rng_state(device)


def set_generator_state(device: th.device, state: th.Tensor) -> None:
    """Put back a state that :func:`generator_state` gave."""
    if device.type == "cpu":
        th.set_rng_state(state)
    else:
        th.get_device_module(device).set_rng_state(state, device)


def to_device(tree: Tree, device: th.device) -> Tree:
    """The tensors of ``tree``, which may be nested in tuples and dicts, on ``device``.

    CUDA stages the bytes at once, so the host does not wait for the work that is queued before them.
    """
    return tree_map_only(th.Tensor, lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"), tree)


class Inbox:
    """Room at fixed addresses on a device, for tensors of the shapes and types of ``examples``.

    A small transfer costs the same whatever its size, so all tensors that come from the host travel in one.

    :param examples: tensors on the host or on ``device``.
    :param device: where the room is made.
    :ivar tensors: the device's tensors, which :meth:`fill` overwrites.
    """

    def __init__(self, examples: Sequence[th.Tensor], device: th.device) -> None:
        # The host's tensors lie one after another in a block of bytes, which has a twin on the device.
        sizes = [math.ceil(example.nbytes / ALIGNMENT) * ALIGNMENT if example.is_cpu else 0 for example in examples]
        self._host_bytes = th.empty(sum(sizes), dtype=th.uint8, device="cpu")
        self._device_bytes = th.empty(sum(sizes), dtype=th.uint8, device=device)
        self._arrays: list[np.ndarray | None] = []  # each tensor's place among the host's bytes
        self.tensors: list[th.Tensor] = []
        parts = zip(examples, self._host_bytes.split(sizes), self._device_bytes.split(sizes), strict=True)
        for example, host_part, device_part in parts:
            if example.is_cpu:
                self._arrays.append(_view_like(example, host_part).numpy())
                self.tensors.append(_view_like(example, device_part))
            else:  # it is on the device already, and is copied there by itself
                self._arrays.append(None)
                self.tensors.append(th.empty_like(example))

    def fill(self, tensors: Sequence[th.Tensor]) -> None:
        """Copy in ``tensors``, which must match the examples. The host does not wait for the device."""
        for tensor, array, target in zip(tensors, self._arrays, self.tensors, strict=True):
            if array is None:
                target.copy_(tensor)
            else:
                array[...] = tensor.numpy()
        self._device_bytes.copy_(self._host_bytes, non_blocking=True)


def _view_like(example: th.Tensor, raw_bytes: th.Tensor) -> th.Tensor:
    """The bytes as a tensor with the type, the shape and the memory layout of ``example``."""
    return raw_bytes.view(example.dtype).as_strided(example.shape, th.empty_like(example).stride())
