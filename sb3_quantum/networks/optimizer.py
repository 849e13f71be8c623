"""Optimizers that give parts of a network their own learning rates, although SB3 sets one rate for all groups."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch as th
from torch import nn

from sb3_quantum import checks
from sb3_quantum.networks.encoders import Foreground
from sb3_quantum.networks.soap import Soap

ADAM_EPSILON = 1e-7  # Keras's, and so the thesis's
TORCH_OPTIMIZERS = ("Adadelta", "Adagrad", "Adam", "Adamax", "AdamW", "NAdam", "RAdam", "RMSprop", "SGD")
OPTIMIZERS: dict[str, type[th.optim.Optimizer]] = {name.lower(): getattr(th.optim, name) for name in TORCH_OPTIMIZERS}
OPTIMIZERS["soap"] = Soap

OptimizerChoice: TypeAlias = type[th.optim.Optimizer] | str  # a class, or a name in OPTIMIZERS
ParamGroup: TypeAlias = dict[str, Any]  # torch's: "params", and the options of whichever optimizer it is


class OwnRates(th.optim.Optimizer):
    """Mixin for an optimizer whose parameter groups can have learning rates of their own.

    A group's ``own_rate`` is ``None``, or the pair (its initial rate, the algorithm's initial rate). SB3 overwrites every
    group's ``lr`` before each update, so ``step`` applies :func:`effective_rate` and then puts SB3's value back.
    """

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]  # torch overloads it
        shared_rates = [group["lr"] for group in self.param_groups]
        for group in self.param_groups:
            group["lr"] = effective_rate(group)
        try:
            return super().step(closure)
        finally:
            for group, rate in zip(self.param_groups, shared_rates, strict=True):
                group["lr"] = rate

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the state, but keep each ``own_rate``: the model may have been loaded with another ``learning_rate``."""
        own_rates = [group["own_rate"] for group in self.param_groups]
        super().load_state_dict(state_dict)
        for group, own_rate in zip(self.param_groups, own_rates, strict=True):
            group["own_rate"] = own_rate

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by the base class, because the mixed class is made at run time and has no importable name."""
        _, base = type(self).__bases__
        return _blank_optimizer, (base,), self.__getstate__()


class OwnRatesAdam(OwnRates, th.optim.Adam):
    """Adam with :class:`OwnRates`. Policies that were saved whole with ``torch.save`` name this class."""


def effective_rate(group: ParamGroup) -> float | th.Tensor:
    """The learning rate that the next step applies to a parameter group.

    :param group: a group of an :class:`OwnRates` optimizer. Its ``lr`` is the algorithm's current rate.
    :return: the group's own rate, scaled as the algorithm's has been since the start, or constant if that started at 0.
    """
    if group["own_rate"] is None:
        return group["lr"]
    own_start, shared_start = group["own_rate"]
    if shared_start == 0:
        return own_start
    return group["lr"] * (own_start / shared_start)


def optimizer_type(choice: OptimizerChoice) -> type[th.optim.Optimizer]:
    """Look up the value of the option ``optimizer_class``.

    :param choice: a class, or a name in ``OPTIMIZERS``.
    :return: the class.
    :raises ValueError: if the name is unknown.
    """
    if isinstance(choice, type):
        return choice
    return OPTIMIZERS[checks.choice("optimizer_class", choice, OPTIMIZERS)]


def _with_own_rates(base: type[th.optim.Optimizer]) -> type[th.optim.Optimizer]:
    """A subclass of ``base`` with the mixin :class:`OwnRates`."""
    if base is th.optim.Adam:
        return OwnRatesAdam
    return type(f"OwnRates{base.__name__}", (OwnRates, base), {})


def _blank_optimizer(base: type[th.optim.Optimizer]) -> th.optim.Optimizer:
    """An empty instance, for pickle to fill. Pickled optimizers name this function."""
    return object.__new__(_with_own_rates(base))


def _freeze(part: nn.Module) -> None:
    """Keep a part's weights and its running statistics as they are."""
    part.requires_grad_(False)
    for module in part.modules():
        if isinstance(module, Foreground):
            module.frozen = True


def make_optimizer(
    network: nn.Module,
    rate: float,
    own_rates: Mapping[nn.Module, float | None],
    optimizer_class: type[th.optim.Optimizer],
    optimizer_kwargs: Mapping[str, Any],
) -> th.optim.Optimizer:
    """Build an optimizer in which some parts of a network have their own learning rates.

    :param network: the network to optimise.
    :param rate: the algorithm's initial learning rate.
    :param own_rates: the parts that get a parameter group each, with their initial rates. ``None`` stands for ``rate``,
        and a part whose rate is 0 is frozen in place.
    :param optimizer_class: any torch optimizer.
    :param optimizer_kwargs: its arguments. Adam is fused and has the thesis's epsilon, unless these say otherwise.
    :return: the optimizer, with the mixin :class:`OwnRates`.
    :raises ValueError: if every part is frozen, or ``optimizer_kwargs`` has ``lr`` or text that is not a number.
    """
    for part, own_rate in own_rates.items():
        if own_rate == 0:
            _freeze(part)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise ValueError("Every part of the network is frozen, so nothing would be trained")

    # One group for each part, after one for all the rest.
    in_parts = {parameter for part in own_rates for parameter in part.parameters()}
    rest = [parameter for parameter in network.parameters() if parameter not in in_parts]
    groups: list[ParamGroup] = [{"params": rest, "own_rate": None}]
    for part, own_rate in own_rates.items():
        groups.append({"params": list(part.parameters()), "own_rate": None if own_rate is None else (own_rate, rate)})

    options: dict[str, Any] = {"lr": rate}
    if optimizer_class is th.optim.Adam:
        options["eps"] = ADAM_EPSILON
        options["fused"] = not optimizer_kwargs.get("foreach")  # torch refuses both at once
    for key, value in optimizer_kwargs.items():
        if key == "lr":
            raise ValueError("optimizer_kwargs['lr'] would be ignored: set the algorithm's learning_rate")
        # YAML reads 1e-4 as text.
        options[key] = checks.number(f"optimizer_kwargs.{key}", value) if isinstance(value, str) else value
    return _with_own_rates(optimizer_class)(groups, **options)
