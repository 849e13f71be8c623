"""Replay a function of tensors as a CUDA graph, once its replays have been seen to do what eager calls do.

A graph repeats the kernels that it recorded, on the same addresses. What the function read from the host is frozen
in it, and a recording on the wrong stream is empty. Neither raises an error, so each graph is tried first.
"""

import gc
import warnings
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import torch as th
from torch.utils._pytree import tree_leaves, tree_map_only

from sb3_quantum import devices

TRIALS = 4
TOLERANCE = 0.05  # of the change that an eager call makes; cuDNN's sums alone differ by far less

# Tensors, alone or nested in tuples and dicts.
Inputs = TypeVar("Inputs")
Outputs = TypeVar("Outputs")
Inputs_contra = TypeVar("Inputs_contra", contravariant=True)
Outputs_co = TypeVar("Outputs_co", covariant=True)


class GraphError(RuntimeError):
    """A graph could not be recorded, or failed its trial. All state is as it was before."""


class Work(Protocol[Inputs_contra, Outputs_co]):
    """A function of tensors, in any tuples or dicts, that changes some state in place."""

    def eager(self, inputs: Inputs_contra) -> Outputs_co:
        """The plain call. Its inputs may still be on the host."""

    def recordable(self, inputs: Inputs_contra) -> Outputs_co:
        """The same, without waiting for the device, and with every changing number in a tensor there."""

    def needs_host(self) -> bool:
        """Whether the next call must be an eager one."""

    def weights(self) -> list[th.Tensor]:
        """The tensors that each call must move, if there are any."""

    def state(self) -> list[th.Tensor]:
        """All tensors that a call may change, the weights included."""


def capture(function: Callable[[], Outputs], device: th.device) -> Callable[[], Outputs]:
    """Record ``function`` on ``device``. Each call of the result replays it, and returns the same output tensors."""
    with th.cuda.device(device):
        # Warm up, on the stream that will be recorded.
        stream = th.cuda.Stream()  # torch's own stream for captures stays on the first device that used it
        stream.wait_stream(th.cuda.current_stream())
        with th.cuda.stream(stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # the optimizer misses the capture that follows
            function()  # cuBLAS and cuDNN set themselves up for each stream
        th.cuda.current_stream().wait_stream(stream)

        # Record.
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

    def replay() -> Outputs:
        with th.cuda.device(index):
            graph.replay()
        return outputs

    return replay


class Graph(Generic[Inputs, Outputs]):
    """``work`` as a CUDA graph. Its outputs hold until the next call.

    :param work: the function to record.
    :param trials: changing inputs of the same shapes. The state that they lead to is thrown away.
    :param device: where the work's state lies.
    :raises GraphError: if it cannot be recorded, or if a replay differs from an eager call from the same state.
    """

    def __init__(self, work: Work[Inputs, Outputs], trials: Sequence[Inputs], device: th.device) -> None:
        self._work = work
        self._device = device

        # The recording reads its inputs from the inbox, whose tensors are nested here as the first trial's are.
        self._inbox = devices.Inbox(_tensors(trials[0]), device)
        self._inbox.fill(_tensors(trials[0]))
        places = iter(self._inbox.tensors)
        inputs = tree_map_only(th.Tensor, lambda _: next(places), trials[0])

        # Record and try the graph, and then undo all that this has changed.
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

    def __call__(self, inputs: Inputs, tensors: Sequence[th.Tensor]) -> Outputs:
        """Do the work on ``inputs``. The caller passes their ``tensors`` too, because finding those takes a while."""
        if self._work.needs_host():
            return self._work.eager(inputs)
        self._inbox.fill(tensors)
        for weight, gradient in self._gradients:  # an eager call puts others in their place
            weight.grad = gradient
        return self._replay()

    def _compare(self, inputs: Inputs) -> None:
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
    def take(cls, work: Work[Inputs, Outputs], device: th.device) -> Self:
        tensors = work.state()
        return cls(tensors, [tensor.detach().clone() for tensor in tensors], device, devices.generator_state(device))

    def restore(self) -> None:
        for tensor, value in zip(self.tensors, self.values, strict=True):
            tensor.data.copy_(value)
        devices.set_generator_state(self.device, self.generator)


class Graphed(Generic[Inputs, Outputs]):
    """Calls ``work`` eagerly at first, and then through a :class:`Graph` that has passed a trial on those first inputs.

    :param work: the function to call.
    :param device: where the work's state lies.
    :param vary: makes the trials from the first inputs.
    """

    def __init__(
        self, work: Work[Inputs, Outputs], device: th.device, vary: Callable[[list[Inputs]], list[Inputs]] = list
    ) -> None:
        self._work = work
        self._device = device
        self._vary = vary
        self._key: list[object] = []
        self._first_inputs: list[Inputs] = []
        self._graph: Graph[Inputs, Outputs] | None = None

    @property
    def is_replaying(self) -> bool:
        return self._graph is not None

    def __call__(self, inputs: Inputs, constants: object) -> Outputs:
        """Do the work. If the constants, an input's shape or an address of the state have changed, it starts eagerly again.

        :param inputs: the work's inputs.
        :param constants: all else that a recording would freeze.
        :return: the work's outputs, which hold until the next call.
        :raises GraphError: if the graph fails its trial. The work has then not been done.
        """
        tensors = _tensors(inputs)
        shapes = [(tensor.shape, tensor.dtype, tensor.is_cpu) for tensor in tensors]
        addresses = [(tensor.data_ptr(), tensor.requires_grad) for tensor in self._work.state()]
        key = [constants, shapes, addresses]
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


def _tensors(tree: object) -> list[th.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, th.Tensor)]


def _agree(replayed: th.Tensor, eager: th.Tensor, origin: th.Tensor) -> bool:
    """Whether two values differ by little, beside the eager one's distance from ``origin`` and float32's rounding."""
    replayed, eager, origin = (tensor.double() for tensor in (replayed, eager, origin))
    allowed = TOLERANCE * (eager - origin).norm() + th.finfo(th.float32).eps * eager.norm()
    return bool((replayed - eager).norm() <= allowed)
