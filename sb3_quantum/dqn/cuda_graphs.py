"""Replay a function of tensors as a CUDA graph, once its replays have been seen to do what eager calls do.

A graph repeats the kernels that it recorded, on the same addresses. What the function read from the host is frozen
in it, and a recording on the wrong stream is empty. Neither raises an error, so each graph is tried first.
"""

import gc
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch as th
from torch.utils._pytree import tree_leaves, tree_map_only

from sb3_quantum import devices

TRIALS = 4
TOLERANCE = 0.05  # of the change that an eager call makes; cuDNN's sums alone differ by far less


class GraphError(RuntimeError):
    """A graph could not be recorded, or failed its trial. All state is as it was before."""


class Work(Protocol):
    """A function of tensors, in any tuples or dicts, that changes some state in place."""

    def eager(self, inputs: Any) -> Any:
        """The plain call. Its inputs may still be on the host."""

    def recordable(self, inputs: Any) -> Any:
        """The same, without waiting for the device, and with every changing number in a tensor there."""

    def needs_host(self) -> bool:
        """Whether the next call must be an eager one."""

    def weights(self) -> list[th.Tensor]:
        """The tensors that each call must move, if there are any."""

    def state(self) -> list[th.Tensor]:
        """All tensors that a call may change, the weights included."""


def capture(function: Callable[[], Any], device: th.device) -> Callable[[], Any]:
    """Record ``function`` on ``device``. Each call of the result replays it, and returns the same output tensors."""
    with th.cuda.device(device):
        stream = th.cuda.Stream()  # torch's own stream for captures stays on the first device that used it
        stream.wait_stream(th.cuda.current_stream())
        with th.cuda.stream(stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # the optimizer misses the capture that follows
            function()  # cuBLAS and cuDNN set themselves up for each stream
        th.cuda.current_stream().wait_stream(stream)
        graph = th.cuda.CUDAGraph()
        gc.collect()  # an earlier model's graph, if it were freed during the capture, would spoil it
        index = th.cuda.current_device()
        generator = th.cuda.default_generators[index]
        untouched = generator.clone_state()
        try:
            with th.cuda.stream(stream), th.cuda.graph(graph, stream=stream):
                outputs = function()
        except Exception as error:
            # A capture that fails leaves the generator recording, and hides its cause behind an error of its own.
            generator.graphsafe_set_state(untouched)
            raise RuntimeError(f"the capture failed: {error.__context__ or error}") from error

    def replay() -> Any:
        with th.cuda.device(index):
            graph.replay()
        return outputs

    return replay


class Graph:
    """``work`` as a graph. Its outputs hold until the next call.

    :param trials: changing inputs of the same shapes. The state that they lead to is thrown away.
    :raises GraphError: if it cannot be recorded, or if a replay differs from an eager call from the same state.
    """

    def __init__(self, work: Work, trials: Sequence[Any], device: th.device) -> None:
        self._work = work
        self._device = device
        self._inbox = devices.Inbox(_tensors(trials[0]), device)
        self._inbox.fill(_tensors(trials[0]))
        places = iter(self._inbox.tensors)
        inputs = tree_map_only(th.Tensor, lambda _: next(places), trials[0])
        start = Snapshot.take(work, device)
        try:
            self._replay = capture(lambda: work.recordable(inputs), device)
            self._gradients = [(weight, weight.grad) for weight in work.weights()]
            start.restore()
            for trial in trials:
                self._compare(trial)
        except Exception as error:  # CUDA, cuDNN and Triton each raise their own kinds
            raise GraphError(str(error).partition("\n")[0]) from error
        finally:
            start.restore()

    def __call__(self, inputs: Any, tensors: Sequence[th.Tensor]) -> Any:
        """:param tensors: those in ``inputs``, which take a while to find."""
        if self._work.needs_host():
            return self._work.eager(inputs)
        self._inbox.fill(tensors)
        for weight, gradient in self._gradients:  # an eager call puts others in their place
            weight.grad = gradient
        return self._replay()

    def _compare(self, inputs: Any) -> None:
        """Make one replay and one eager call from the same state, and keep the state after the eager one."""
        before = Snapshot.take(self._work, self._device)
        weights = [weight.detach().clone() for weight in self._work.weights()]
        replayed_outputs = [output.clone() for output in _tensors(self(inputs, _tensors(inputs)))]
        replayed = Snapshot.take(self._work, self._device)
        if weights and all(map(th.equal, weights, self._work.weights())):
            raise GraphError("a replay did not move the weights")

        before.restore()
        outputs = _tensors(self._work.eager(inputs))
        for replayed_output, output in zip(replayed_outputs, outputs, strict=True):
            if not _agree(replayed_output, output, th.zeros_like(output)):
                raise GraphError("a replay gave other results than an eager call")
        for replayed_value, tensor, old_value in zip(replayed.values, before.tensors, before.values, strict=True):
            if not _agree(replayed_value, tensor.detach(), old_value):
                raise GraphError("a replay changed the weights or the optimizer in another way than an eager call")


class Snapshot(NamedTuple):
    """The state of some work and of its device's generator, to be put back in place."""

    tensors: list[th.Tensor]
    values: list[th.Tensor]
    device: th.device
    generator: th.Tensor

    @classmethod
    def take(cls, work: Work, device: th.device) -> "Snapshot":
        tensors = work.state()
        return cls(tensors, [tensor.detach().clone() for tensor in tensors], device, devices.generator_state(device))

    def restore(self) -> None:
        for tensor, value in zip(self.tensors, self.values, strict=True):
            tensor.data.copy_(value)
        devices.set_generator_state(self.device, self.generator)


class Graphed:
    """Calls ``work`` eagerly at first, and then through a :class:`Graph` that has passed a trial on those first inputs."""

    def __init__(self, work: Work, device: th.device, vary: Callable[[list[Any]], list[Any]] = list) -> None:
        """:param vary: makes the trials from the first inputs."""
        self._work = work
        self._device = device
        self._vary = vary
        self._key: list[object] = []
        self._first_inputs: list[Any] = []
        self._graph: Graph | None = None

    @property
    def is_replaying(self) -> bool:
        return self._graph is not None

    def __call__(self, inputs: Any, constants: object) -> Any:
        """:param constants: all else that a recording would freeze. If they, a shape or an address change, it starts anew."""
        tensors = _tensors(inputs)
        shapes = [(tensor.shape, tensor.dtype, tensor.is_cpu) for tensor in tensors]
        key = [constants, shapes, [(tensor.data_ptr(), tensor.requires_grad) for tensor in self._work.state()]]
        if key != self._key:
            self._key = key
            self._first_inputs = []
            self._graph = None
        if self._graph is None:
            if len(self._first_inputs) < TRIALS:
                self._first_inputs.append(tree_map_only(th.Tensor, th.clone, inputs))
                return self._work.eager(inputs)
            self._graph = Graph(self._work, self._vary(self._first_inputs), self._device)
        return self._graph(inputs, tensors)


def _tensors(tree: Any) -> list[th.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, th.Tensor)]


def _agree(replayed: th.Tensor, eager: th.Tensor, origin: th.Tensor) -> bool:
    """Whether two values differ by little, beside the eager one's distance from ``origin`` and float32's rounding."""
    replayed, eager, origin = (tensor.double() for tensor in (replayed, eager, origin))
    allowed = TOLERANCE * (eager - origin).norm() + th.finfo(th.float32).eps * eager.norm()
    return bool((replayed - eager).norm() <= allowed)
