"""The one place that uses torch's private names, for what the kernels need and torch has no public API for."""

from collections.abc import Callable
from typing import Any

import torch as th
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction


def is_eager(tensor: th.Tensor) -> bool:
    """Tell whether a kernel may read a tensor's memory directly, where torch does not see it.

    :param tensor: an input of the kernel.
    :return: ``True`` if it holds plain numbers, and torch is neither tracing operations nor transforming them.
    """
    return not (
        th.compiler.is_compiling()  # torch.compile and torch.export
        or th._C._is_tracing()  # torch.jit.trace
        or th._C._len_torch_dispatch_stack()  # a dispatch mode, such as that of fake tensors
        or th._C._are_functorch_transforms_active()  # torch.func
        or forward_ad._current_level >= 0  # forward-mode autograd
        or th._C._functorch.is_legacy_batchedtensor(tensor)  # is_grads_batched and vectorize=True
        or tensor.is_meta
    )


def has_hooks(module: th.nn.Module) -> bool:
    """Tell whether a hook would run on a module, as those of Grad-CAM and pruning do.

    :param module: the module. Its children are not looked at.
    :return: ``True`` if it has a forward or backward hook, or there is a global one.
    """
    own = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return bool(own or th.nn.modules.module._has_any_global_hook())


def _all_modules(module: th.nn.Module) -> list[th.nn.Module]:
    """As ``module.modules()``, in a tenth of the time and in another order. A shared module is listed each time."""
    modules = [module]
    for parent in modules:  # the list grows as it is read
        modules += [child for child in parent._modules.values() if child is not None]
    return modules


def held_tensors(module: th.nn.Module) -> list[th.Tensor]:
    """All parameters and buffers in ``module``. It is quick enough to be called at every step."""
    tensors: list[th.Tensor | None] = []
    for part in _all_modules(module):
        tensors += part._parameters.values()
        tensors += part._buffers.values()
    return [tensor for tensor in tensors if tensor is not None]


def set_training(module: th.nn.Module, mode: bool) -> None:
    """``module.train(mode)``, without the slow search that torch makes for each attribute that is set."""
    for part in _all_modules(module):
        attributes = vars(part)
        # A class or an instance may have a `train` of its own, and a scripted module keeps its mode in C++.
        if type(part).train is not th.nn.Module.train or "train" in attributes or "training" not in attributes:
            module.train(mode)
            return
        attributes["training"] = mode


def break_graph(reason: str) -> None:
    """Make ``torch.compile`` end its graph here, or with ``fullgraph=True`` raise an error that gives the reason."""
    if th.compiler.is_dynamo_compiling():
        th._dynamo.graph_break(msg=reason)


def register_derivatives(
    library: th.library.Library,
    name: str,
    backward: Callable[..., tuple[th.Tensor | None, ...]],
    jvp: Callable[..., th.Tensor],
) -> None:
    """Make an operator differentiable in both modes and to any order, as torch's own are.

    ``torch.library.register_autograd`` would fail under ``torch.func.grad``, and drop forward mode's tangents silently.
    The operator takes tensors and then one string, and returns one tensor.

    :param library: the library that defines the operator.
    :param name: the operator's name in it.
    :param backward: maps ``(*arguments, gradient of the result)`` to the gradient of each tensor.
    :param jvp: maps ``(*arguments, *tangents of the tensors)`` to the tangent of the result.
    """
    operator = getattr(getattr(th.ops, library.ns), name).default

    class Derivatives(_SingleLevelFunction):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> th.Tensor:
            *tensors, ctx.text = arguments
            ctx.save_for_backward(*tensors)
            ctx.save_for_forward(*tensors)
            # Autograd has switched both modes off, but an outer transform of torch.func may still need them.
            with th.enable_grad(), forward_ad._set_fwd_grad_enabled(True), th._C._AutoDispatchBelowAutograd():
                return operator(*arguments)

        @staticmethod
        def backward(ctx: Any, *gradients: th.Tensor) -> tuple[th.Tensor | None, ...]:
            return *backward(*ctx.saved_tensors, ctx.text, *gradients), None

        @staticmethod
        def jvp(ctx: Any, *tangents: th.Tensor) -> th.Tensor:
            with forward_ad._set_fwd_grad_enabled(True):  # as above, but without this level's own tangents
                primals = [forward_ad.unpack_dual(tensor, level=0).primal for tensor in ctx.saved_tensors]
                return jvp(*primals, ctx.text, *tangents[:-1])

    def apply(*arguments: Any) -> th.Tensor:
        with enable_single_level_autograd_function():
            return Derivatives.apply(*arguments)  # type: ignore[attr-defined]

    library.impl(name, apply, "Autograd")
