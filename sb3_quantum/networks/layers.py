"""The small classical layers around the circuit."""

import math
from collections.abc import Callable
from typing import TypeVar

import torch as th
from torch import nn

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)

ACTIVATIONS: dict[str, Callable[[th.Tensor], th.Tensor]] = {
    "identity": lambda x: x,
    "pi_tanh": lambda x: math.pi * th.tanh(x),
    "2pi_sigmoid": lambda x: 2 * math.pi * th.sigmoid(x),
    "tanh": th.tanh,
    "arctan": th.atan,
}


def glorot(layer: Layer) -> Layer:
    """Give a layer Glorot-uniform weights and zero biases. That is Keras's default, which the thesis uses.

    :param layer: the layer, which is changed in place.
    :return: the same layer.
    """
    nn.init.xavier_uniform_(layer.weight)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class LatentActivation(nn.Module):
    """The activation that turns latents into the circuit's angles: ``function(scale * x)``.

    :param name: the function's name in ``ACTIVATIONS``.
    :param scale: a constant factor before the function.
    :param n_weights: the number of angles, if each is then multiplied by a trainable ``weight`` that starts at 1; else 0.
    """

    def __init__(self, name: str, scale: float = 1.0, n_weights: int = 0) -> None:
        super().__init__()
        self.name = name
        self.scale = scale
        if n_weights:
            self.weight = nn.Parameter(th.ones(n_weights))

    def forward(self, x: th.Tensor) -> th.Tensor:
        if self.scale != 1:
            x = self.scale * x
        angles = ACTIVATIONS[self.name](x)
        return angles * self.weight if "weight" in self._parameters else angles

    def extra_repr(self) -> str:
        return f"{self.name}, scale={self.scale}"


class InputScaling(nn.Module):
    """Data re-uploading: angle ``i`` is feature ``i mod n_features`` times a trainable weight that starts at 1.

    :param n_features: the number of inputs.
    :param n_angles: the number of outputs.
    :raises ValueError: if there are fewer angles than features.
    """

    feature: th.Tensor  # (n_angles,): the index of each angle's feature

    def __init__(self, n_features: int, n_angles: int) -> None:
        super().__init__()
        if n_angles < n_features:
            raise ValueError(
                f"The circuit has {n_angles} inputs for an observation of {n_features} numbers, so some would be "
                "ignored. Raise n_qubits or n_layers, or set `projection: true` to put a linear layer before the circuit."
            )
        self.weight = nn.Parameter(th.ones(n_angles))
        self.register_buffer("feature", th.arange(n_angles) % n_features, persistent=False)

    def forward(self, features: th.Tensor) -> th.Tensor:
        return features.index_select(1, self.feature) * self.weight


class OutputScaling(nn.Module):
    """A head in which each output is one expectation value times a trainable weight that starts at 1.

    :param n_observables: the number of expectation values.
    :param copies: the number of outputs for each (QR-DQN's quantiles). The outputs are in the order (copy, observable).
    :param shifted: first map [-1, 1] to [0, 1], as Skolik et al. do for Q-values.
    """

    def __init__(self, n_observables: int, copies: int = 1, *, shifted: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(th.ones(copies, n_observables))
        self.shifted = shifted

    def forward(self, expectations: th.Tensor) -> th.Tensor:
        if self.shifted:
            expectations = 0.5 * (expectations + 1)
        outputs = expectations[:, None] * self.weight  # (B, copies, n_observables)
        return outputs.flatten(1)


class DuelingHead(nn.Linear):
    """Q-values as a state's value plus centred advantages (Wang et al., 2016). It is still a linear map of its inputs.

    :param width: the number of inputs.
    :param n_actions: the number of actions.
    :param copies: the number of outputs for each action (QR-DQN's quantiles). The outputs are in the order (copy, action).
    """

    def __init__(self, width: int, n_actions: int, copies: int = 1) -> None:
        super().__init__(width, copies * (n_actions + 1))
        self.copies = copies

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        outputs = super().forward(inputs).unflatten(1, (self.copies, -1))  # (B, copies, n_actions + 1)
        advantages = outputs[..., :-1]
        value = outputs[..., -1:]
        offset = value - advantages.mean(-1, keepdim=True)
        return (advantages + offset).flatten(1)


class MatchedClassicalCore(nn.Module):
    """The classical control for a circuit: one hidden layer of tanh units, with exactly the circuit's number of weights.

    Dense layers with so few weights would have two or three hidden units, a bottleneck that the circuit does not have.
    So the layer is sparse: each unit has a bias, links from about four neighbouring inputs, and a link to one output.

    :param n_inputs: the circuit's number of inputs.
    :param n_outputs: its number of outputs.
    :param n_weights: its number of weights.
    :raises ValueError: if there are too few weights to link every input and every output.
    """

    links: th.Tensor  # (n_links,): each input link's index in the flattened matrix (n_inputs, n_units)
    outlets: th.Tensor  # (n_units, n_outputs): one-hot, the output that each unit adds to

    def __init__(self, n_inputs: int, n_outputs: int, n_weights: int) -> None:
        super().__init__()
        # A unit with four input links has six weights. The input links get all that the biases and outputs leave.
        n_units = max(n_outputs, n_weights // 6)
        n_links = n_weights - 2 * n_units
        if not max(n_inputs, n_units) <= n_links <= n_inputs * n_units:
            # Add units, if even a dense matrix could not hold that many links.
            n_units = max(n_units, math.ceil(n_weights / (n_inputs + 2)))
            n_links = n_weights - 2 * n_units
        if n_links < max(n_inputs, n_units):
            raise ValueError(f"{n_weights} weights are too few for a classical layer from {n_inputs} to {n_outputs} values")

        # The links go round the inputs in turn, and each unit takes an equal run of them.
        link_input = th.arange(n_links) % n_inputs
        link_unit = th.arange(n_links) * n_units // n_links
        unit_output = th.arange(n_units) % n_outputs
        self.register_buffer("links", link_input * n_units + link_unit, persistent=False)
        self.register_buffer("outlets", th.eye(n_outputs)[unit_output], persistent=False)
        self.n_inputs = n_inputs

        # One flat weight, as a circuit has: input links, biases, output links. A link's variance is 1 / fan-in.
        self.sizes = [n_links, n_units, n_units]
        stds = th.tensor([math.sqrt(n_units / n_links), 0.5, math.sqrt(n_outputs / n_units)])
        self.weight = nn.Parameter(th.randn(n_weights) * stds.repeat_interleave(th.tensor(self.sizes)))

    def forward(self, latents: th.Tensor) -> th.Tensor:
        input_weights, bias, output_weights = self.weight.split(self.sizes)
        n_units = len(bias)
        flat_matrix = input_weights.new_zeros(self.n_inputs * n_units).index_add(0, self.links, input_weights)
        hidden = th.tanh(th.addmm(bias, latents, flat_matrix.view(self.n_inputs, n_units)))  # (B, n_units)
        return (hidden * output_weights) @ self.outlets
