"""The middle of every network: from an encoder's features to the values that a head reads."""

from collections import OrderedDict
from typing import Any

import torch as th
from torch import nn

from sb3_quantum.networks.circuit_json import fingerprint
from sb3_quantum.networks.own_circuit import STATE_KEY, stored_circuit, to_tensor
from sb3_quantum.plain import Options


class OtherCircuitError(ValueError, RuntimeError):
    """The weights were trained in another circuit.

    It is also a ``RuntimeError``, which SB3's ``load`` passes on. It takes a plain ``ValueError`` for an outdated optimizer.
    """


class Trunk(nn.Sequential):
    """The layers between the encoder and the head: ``latent``, ``activation`` and ``core``.

    A user's own circuit is part of the ``state_dict``. So every saved model holds the circuit that it was trained with,
    and loading its weights into another circuit raises :class:`OtherCircuitError`.

    :param width: the number of outputs.
    :param latent: the layer from the features to the latents.
    :param activation: the activation of the latents.
    :param core: the circuit, or the classical layers in its place.
    :param own_circuit: the user's circuit as JSON data, if there is one.
    """

    latent: nn.Module
    activation: nn.Module
    core: nn.Module
    own_circuit: Options | None = None

    def __init__(
        self, width: int, latent: nn.Module, activation: nn.Module, core: nn.Module, own_circuit: Options | None = None
    ) -> None:
        super().__init__(OrderedDict(latent=latent, activation=activation, core=core))
        self.width = width
        self.own_circuit = own_circuit

    def _save_to_state_dict(self, destination: dict[str, th.Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.own_circuit is not None:
            destination[prefix + STATE_KEY] = to_tensor(self.own_circuit)

    def _load_from_state_dict(self, state_dict: dict[str, th.Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        if prefix + STATE_KEY in state_dict:
            # Remove the entry, which torch would report as an unexpected key.
            saved = stored_circuit({STATE_KEY: state_dict.pop(prefix + STATE_KEY)})
            if fingerprint(saved) != fingerprint(self.own_circuit):
                raise OtherCircuitError(
                    "These weights were trained in another circuit than the one that policy_kwargs gives now. Restore its "
                    "module or file, or open the run with sb3_quantum.load_agent, which builds the circuit that was stored."
                )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
