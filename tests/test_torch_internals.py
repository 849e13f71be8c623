"""What the fast paths ask of torch before they pass a module by."""

import torch as th
from torch import nn

from sb3_quantum.networks.convs import convolve
from sb3_quantum.torch_internals import held_tensors, set_training


def test_a_hook_on_all_modules_sees_the_convolutions():
    layers = [nn.Conv2d(4, 8, 4, stride=2), nn.ReLU()]
    seen = []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        convolve(layers, th.zeros(2, 4, 12, 12))
    assert seen == layers


def nested():
    inner = th.nn.Sequential(th.nn.Linear(2, 2, bias=False), th.nn.BatchNorm1d(2))
    inner.register_module("absent", None)
    return th.nn.Sequential(inner, th.nn.Linear(2, 1))


def test_held_tensors_are_the_parameters_and_buffers():
    module = nested()
    assert set(held_tensors(module)) == {*module.parameters(), *module.buffers()}


def test_set_training_reaches_every_module_and_respects_an_own_method():
    class AlwaysFrozen(th.nn.BatchNorm1d):
        def train(self, mode=True):
            return super().train(False)

    module = nested()
    set_training(module, False)
    assert not any(part.training for part in module.modules())
    module.append(AlwaysFrozen(1))
    set_training(module, True)
    assert [part for part in module.modules() if not part.training] == [module[-1]]
