"""SOAP (Vyas et al., arXiv:2409.11321): Adam in the eigenbasis of each weight's gradient covariances."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypedDict

import torch as th
from torch.optim.optimizer import ParamsT

from sb3_quantum import checks

COVARIANCE_DECAY = 0.98  # for each update of the covariances, which is every other step
REFRESH_EVERY = 50
EARLY_REFRESHES = (1, 2, 5, 20)
WARM_UP = 100  # steps; the first bases come from too few gradients to trust
MAX_AXIS = 600  # the basis of a longer one would cost more than the network


class State(TypedDict):
    """What SOAP keeps for one parameter, which it sees as a tensor of up to four axes."""

    step: int | th.Tensor
    mean: th.Tensor  # Adam's first moment, in the bases' coordinates
    square: th.Tensor  # Adam's second moment, likewise
    covariances: list[th.Tensor]  # of the gradient, along each axis
    bases: list[th.Tensor]  # approximate eigenvectors of each covariance, as columns


class Soap(th.optim.Optimizer):
    """An optimizer that correlated inputs, such as neighbouring pixels and frames, do not slow down.

    A weight is taken as a matrix, outputs by all the rest, and a side that is too long as two axes. Vectors, such as
    biases and a circuit's weights, get plain Adam. The rate rises linearly over the first 100 steps.

    While a group is ``capturable``, its rate and step count are tensors that are never read back, and it leaves
    the bases as they are: the caller must take the steps of :meth:`refreshes_next` without that flag.

    :param params: the parameters, or groups of them.
    :param lr: the learning rate.
    :param betas: the decays of Adam's two moments.
    :param eps: added to the root of the second moment.
    :raises ValueError: unless there are two betas below 1, and ``eps`` is positive.
    """

    def __init__(self, params: ParamsT, lr: float = 1e-3, betas: Sequence[float] = (0.9, 0.99), eps: float = 1e-8) -> None:
        if not (len(betas) == 2 and all(checks.number("betas", beta) < 1 for beta in betas)):
            raise ValueError(f"betas must be two numbers below 1, not {betas!r}")
        options = {"lr": lr, "betas": tuple(map(float, betas)), "eps": checks.number("eps", eps, positive=True)}
        super().__init__(params, options | {"capturable": False})

    def refreshes_next(self) -> bool:
        """Whether the next step refreshes the bases. That needs the host, so a CUDA graph cannot replay it."""
        state = next(iter(self.state.values()), {"step": 0})
        return _refreshes_at(int(state["step"]) + 1)

    def step(self, closure: Any = None) -> Any:
        loss = None if closure is None else closure()
        with th.no_grad():
            for group in self.param_groups:
                by_step = defaultdict(list)
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        state = self.state[parameter]
                        if not state:
                            state.update(_first_state(parameter))
                        # A graph cannot read the counts. Its trial fails if they differ within a group.
                        by_step[None if group.get("capturable") else int(state["step"])].append(parameter)
                for parameters in by_step.values():
                    self._move(parameters, group)
        return loss

    def _move(self, parameters: list[th.Tensor], group: dict[str, Any]) -> None:
        """Update parameters that have taken equally many steps. On a GPU each ``_foreach`` call is one kernel for all."""
        states = [self.state[parameter] for parameter in parameters]
        for state in states:
            state["step"] += 1
        capturable = group.get("capturable", False)
        step: Any = states[0]["step"] if capturable else int(states[0]["step"])

        # The covariances follow every early step, and then every other one.
        is_due = (step % 2 == 0) | (step < EARLY_REFRESHES[-1])
        share = is_due * (1 - COVARIANCE_DECAY)
        gradients = []
        for parameter, state in zip(parameters, states, strict=True):
            assert parameter.grad is not None
            gradient = parameter.grad.reshape(state["mean"].shape)
            if capturable or is_due:
                _follow_covariances(state["covariances"], gradient, share)
            if not capturable and _refreshes_at(step):
                _refresh(state)
            gradients.append(_rotate(gradient, state["bases"]))

        # Adam, in the bases' coordinates.
        beta1, beta2 = group["betas"]
        means = [state["mean"] for state in states]
        squares = [state["square"] for state in states]
        th._foreach_lerp_(means, gradients, 1 - beta1)
        th._foreach_mul_(squares, beta2)
        th._foreach_addcmul_(squares, gradients, gradients, value=1 - beta2)
        scales = th._foreach_div(squares, 1 - beta2**step)
        th._foreach_sqrt_(scales)
        th._foreach_add_(scales, group["eps"])
        directions = th._foreach_div(means, scales)

        # Back in the parameters' coordinates.
        moves = [
            _rotate(direction, state["bases"], back=True).view_as(parameter)
            for direction, state, parameter in zip(directions, states, parameters, strict=True)
        ]
        warm_up = (step / WARM_UP).clamp(max=1) if capturable else min(step / WARM_UP, 1)
        th._foreach_mul_(moves, group["lr"] * warm_up / (1 - beta1**step))
        th._foreach_sub_(parameters, moves)


def _follow_covariances(covariances: list[th.Tensor], gradient: th.Tensor, share: th.Tensor | float) -> None:
    """Move each axis's covariance by ``share`` of the way to that of ``gradient``."""
    for axis, covariance in enumerate(covariances):
        if len(covariance):
            rows = gradient.movedim(axis, 0).flatten(1)
            if isinstance(share, th.Tensor):
                covariance.lerp_(rows @ rows.T, share.to(rows))
            else:
                covariance.addmm_(rows, rows.T, beta=1 - share, alpha=share)


def _refreshes_at(step: int) -> bool:
    return step % REFRESH_EVERY == 0 or step in EARLY_REFRESHES


def _first_state(parameter: th.Tensor) -> State:
    """The state before the first step. An axis that is too long even after a split has an empty basis, and is not rotated."""
    shape = list(parameter.shape)
    sides = []
    if parameter.dim() > 1:
        inputs = _split(parameter[0].numel())
        if len(inputs) > 1 and parameter.dim() == 4:  # a convolution's inputs are channels by places in its window
            inputs = parameter.shape[1], parameter[0, 0].numel()
        shape = [*_split(len(parameter)), *inputs]
        sides = [side if side <= MAX_AXIS else 0 for side in shape]
    return {
        "step": 0,
        "mean": parameter.new_zeros(shape),
        "square": parameter.new_zeros(shape),
        "covariances": [parameter.new_zeros(side, side) for side in sides],
        "bases": [th.eye(side).to(parameter) for side in sides],
    }


def _split(side: int) -> tuple[int, ...]:
    """A side as it is, or if it is too long, as the two factors that are nearest to its root."""
    if side <= MAX_AXIS:
        return (side,)
    inner = max(divisor for divisor in range(1, math.isqrt(side) + 1) if side % divisor == 0)
    return side // inner, inner


def _rotate(tensor: th.Tensor, bases: list[th.Tensor], *, back: bool = False) -> th.Tensor:
    """Express ``tensor`` in the bases' coordinates, or with ``back`` in the parameter's own again."""
    shape = tensor.shape
    # Each pass takes the first axis and puts it last, so that all are in their places at the end.
    for side, basis in zip(shape, bases, strict=False):
        tensor = tensor.reshape(side, -1).T
        if len(basis):
            tensor = tensor @ (basis.T if back else basis)
    return tensor.reshape(shape)


def _refresh(state: State) -> None:
    """Move each basis towards the eigenvectors by one step of orthogonal iteration; the moments follow it.

    All stays in its place in memory, where a CUDA graph expects it.
    """
    mean = _rotate(state["mean"], state["bases"], back=True)
    for axis, (covariance, basis) in enumerate(zip(state["covariances"], state["bases"], strict=True)):
        if len(basis) and (total := covariance.trace()) > 0:
            stretched = (covariance / total) @ basis
            order = (stretched * basis).sum(0).argsort(descending=True)  # by estimated eigenvalue
            state["square"].copy_(state["square"].index_select(axis, order))
            basis.copy_(th.linalg.qr(stretched[:, order]).Q)
    state["mean"].copy_(_rotate(mean, state["bases"]))
