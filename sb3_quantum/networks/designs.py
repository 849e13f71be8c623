"""Designs: a policy's ``policy_kwargs``, checked, and the layers that they describe.

Every network is ``encoder -> trunk -> head``. A trunk's layers are named ``latent``, ``activation`` and ``core``;
the core is the circuit or what stands in its place. Saved models depend on these names.
"""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_quantum import checks
from sb3_quantum.networks.encoders import ENCODERS, VectorEncoder
from sb3_quantum.networks.layers import (
    ACTIVATIONS,
    DuelingHead,
    InputScaling,
    LatentActivation,
    MatchedClassicalCore,
    OutputScaling,
    glorot,
)
from sb3_quantum.quantum.circuits import Observables, ParametrizedCircuit, layered_circuit, single_qubit_paulis
from sb3_quantum.quantum.layer import QuantumLayer


class Trunk(nn.Sequential):
    """From features to the ``width`` values that the head reads."""

    latent: nn.Module
    activation: nn.Module
    core: nn.Module

    def __init__(self, width: int, latent: nn.Module, activation: nn.Module, core: nn.Module) -> None:
        super().__init__(OrderedDict(latent=latent, activation=activation, core=core))
        self.width = width


@dataclass(kw_only=True)
class Design:
    """:param head_lr: the head's learning rate at the start; it follows ``learning_rate``'s schedule in proportion."""

    head_lr: float | None = None

    @classmethod
    def option_names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Refuse what would be ignored, SB3's usual ``policy_kwargs`` included."""
        options = {key: value for key, value in options.items() if not (key == "net_arch" and value in (None, []))}
        if "net_arch" in options:
            raise ValueError(
                "This policy has no hidden MLP, so net_arch would be ignored. RL Zoo's -optimize replaces policy_kwargs "
                "with a net_arch and cannot tune it: use `sb3-quantum sweep --grid`."
            )
        for key in options:
            if key not in cls.option_names():
                raise ValueError(f"This policy has no option {key!r}. {checks.suggest(key, cls.option_names())}")
        return cls(**options)

    def __post_init__(self) -> None:
        if self.head_lr is not None:
            self.head_lr = checks.number("head_lr", self.head_lr)

    def make_encoder(self, observation_space: spaces.Space) -> BaseFeaturesExtractor:
        raise NotImplementedError

    def make_trunk(self, encoder: BaseFeaturesExtractor, n_outputs: int | None) -> Trunk:
        """``n_outputs`` is what the head will give, if that is known."""
        raise NotImplementedError

    def make_head(self, width: int, n_outputs: int, copies: int = 1) -> nn.Module:
        """A head with ``copies * n_outputs`` outputs."""
        raise NotImplementedError

    def own_rates(self, trunks: Sequence[Trunk], heads: Sequence[nn.Module]) -> dict[nn.Module, float | None]:
        return dict.fromkeys(heads, self.head_lr)


@dataclass(kw_only=True)
class ImageDesign(Design):
    """
    :param encoder: ``"nature"`` (the thesis's), ``"compact"`` or ``"motion"``.
    :param filters: the filters of the three convolutions, if not the encoder's own.
    :param dueling: split the head into a value and advantages.
    """

    encoder: str = "nature"
    filters: Sequence[int] | None = None
    dueling: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.encoder = checks.choice("encoder", self.encoder, ENCODERS)
        checks.flag("dueling", self.dueling)
        if self.filters is not None and not (isinstance(self.filters, list | tuple) and len(self.filters) == 3):
            raise ValueError(f"filters must be a list of three numbers, not {self.filters!r}")

    def make_encoder(self, observation_space: spaces.Space) -> BaseFeaturesExtractor:
        if self.filters is None:
            return ENCODERS[self.encoder](observation_space)
        return ENCODERS[self.encoder](observation_space, tuple(checks.whole("filters", count) for count in self.filters))

    def make_head(self, width: int, n_outputs: int, copies: int = 1) -> nn.Module:
        return glorot(DuelingHead(width, n_outputs, copies) if self.dueling else nn.Linear(width, copies * n_outputs))


@dataclass(kw_only=True)
class LatentDesign(Design):
    """
    :param latent_activation: ``"identity"``, ``"pi_tanh"``, ``"2pi_sigmoid"``, ``"tanh"`` or ``"arctan"``.
    :param latent_scale: a constant factor before that activation.
    """

    latent_activation: str | None = None
    latent_scale: float = 1.0

    def make_activation(self, default: str = "identity") -> LatentActivation:
        name = default if self.latent_activation is None else self.latent_activation
        scale = checks.number("latent_scale", self.latent_scale, positive=True)
        return LatentActivation(checks.choice("latent_activation", name, ACTIVATIONS), scale)


@dataclass(kw_only=True)
class CircuitDesign(LatentDesign):
    """
    :param n_qubits: with ``n_layers``, the size of the thesis's circuit.
    :param circuit: your own instead: a ``QuantumCircuit`` with ``input_params`` and ``weight_params``, or all three
        as one tuple.
    :param measure: the Pauli letters that are read on each qubit, such as ``"XYZ"``.
    :param observables: your own instead: Pauli labels or ``SparsePauliOp``.
    :param entangle: ``False`` is a control: no CZ gates.
    :param freeze_circuit: ``True`` is a control: the circuit keeps its initial weights.
    :param classical_core: ``True`` is a control: a classical layer with as many weights replaces the circuit.
    :param backend: with ``shots``, ``noise`` and ``gradient``, as for ``QuantumLayer``, in names and plain data only.
    """

    n_qubits: int | None = None
    n_layers: int | None = None
    circuit: QuantumCircuit | ParametrizedCircuit | None = None
    input_params: Sequence[Parameter] | None = None
    weight_params: Sequence[Parameter] | None = None
    measure: str | None = None
    observables: Observables | None = None
    entangle: bool = True
    freeze_circuit: bool = False
    classical_core: bool = False
    backend: str | None = None
    shots: int | None = None
    noise: str | dict[str, float] | None = None
    gradient: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("entangle", "freeze_circuit", "classical_core"):
            checks.flag(name, getattr(self, name))
        if not (isinstance(self.backend, str | None) and isinstance(self.noise, str | dict | None)):
            raise ValueError(
                "backend and noise in policy_kwargs must be names or plain data, because SB3 pickles policy_kwargs, "
                "credentials and all, into every saved model. Attach a live one with sb3_quantum.set_backend(model, ...)."
            )
        if self.circuit is not None:
            self._refuse("with your own circuit", "n_qubits", "n_layers", "entangle")
        if not isinstance(self.circuit, QuantumCircuit):
            self._refuse("unless circuit is a QuantumCircuit", "input_params", "weight_params")
        if self.observables is not None:
            self._refuse("with your own observables", "measure")
        if self.classical_core:
            self._refuse("with classical_core", "entangle", "freeze_circuit", "backend", "shots", "noise", "gradient")

    def _refuse(self, reason: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not getattr(CircuitDesign, name):
                raise ValueError(f"{name} would be ignored {reason}")

    def make_circuit(self, n_qubits: int, n_layers: int) -> ParametrizedCircuit:
        """The user's circuit, or the thesis's with these sizes as defaults."""
        if self.circuit is None:
            n_qubits = n_qubits if self.n_qubits is None else self.n_qubits
            return layered_circuit(n_qubits, n_layers if self.n_layers is None else self.n_layers, entangle=self.entangle)
        parts = self.circuit if isinstance(self.circuit, tuple) else (self.circuit, self.input_params, self.weight_params)
        if not (len(parts) == 3 and isinstance(parts[0], QuantumCircuit) and parts[1] and parts[2] is not None):
            raise ValueError("circuit must be a QuantumCircuit, given with its input_params (at least one) and weight_params")
        return ParametrizedCircuit(parts[0], list(parts[1]), list(parts[2]))

    def make_core(self, model: ParametrizedCircuit, default: Observables | None = None) -> tuple[nn.Module, int]:
        """The circuit or its classical control, and its number of outputs."""
        observables = default if self.observables is None else self.observables
        if self.measure is not None:
            observables = single_qubit_paulis(model.circuit.num_qubits, self.measure)
        layer = QuantumLayer(*model, observables, self.backend, shots=self.shots, noise=self.noise, gradient=self.gradient)
        layer.requires_grad_(not self.freeze_circuit)
        width = len(layer.observables)
        if self.classical_core:
            return MatchedClassicalCore(len(model.input_params), width, len(model.weight_params)), width
        return layer, width


@dataclass(kw_only=True)
class QuantumCnnDesign(CircuitDesign, ImageDesign):
    """Convolutions, a linear layer to the circuit's inputs, the circuit (4x4 by default), a linear head."""

    def make_trunk(self, encoder: BaseFeaturesExtractor, n_outputs: int | None) -> Trunk:
        model = self.make_circuit(4, 4)
        core, width = self.make_core(model)
        return Trunk(width, glorot(nn.Linear(encoder.features_dim, len(model.input_params))), self.make_activation(), core)


@dataclass(kw_only=True)
class ClassicalCnnDesign(LatentDesign, ImageDesign):
    """The thesis's classical reference: a bottleneck of ``n_latents``, then ``n_hidden`` ReLUs in the circuit's place."""

    n_latents: int = 16
    n_hidden: int = 512

    def make_trunk(self, encoder: BaseFeaturesExtractor, n_outputs: int | None) -> Trunk:
        n_latents, width = checks.whole("n_latents", self.n_latents), checks.whole("n_hidden", self.n_hidden)
        core = nn.Sequential(glorot(nn.Linear(n_latents, width)), nn.ReLU())
        return Trunk(width, glorot(nn.Linear(encoder.features_dim, n_latents)), self.make_activation(), core)


@dataclass(kw_only=True)
class NatureCnnDesign(ImageDesign):
    """The network of Mnih et al. (2015): no bottleneck before its 512 ReLUs."""

    def make_trunk(self, encoder: BaseFeaturesExtractor, n_outputs: int | None) -> Trunk:
        return Trunk(512, glorot(nn.Linear(encoder.features_dim, 512)), nn.Identity(), nn.ReLU())


@dataclass(kw_only=True)
class QuantumMlpDesign(CircuitDesign):
    """Data re-uploading with trainable input and output scaling (Skolik, Jerbi and Dunjko, arXiv:2103.15084).

    By default there are 5 layers, and a qubit for each observed number (up to 8) or each output, whichever is more.
    Each output reads the product of Z over its share of the qubits. ``Box`` observations pass through arctan.

    :param input_lr: like ``head_lr``, for the input scaling.
    """

    input_lr: float | None = None

    def make_encoder(self, observation_space: spaces.Space) -> BaseFeaturesExtractor:
        return VectorEncoder(observation_space)

    def make_trunk(self, encoder: BaseFeaturesExtractor, n_outputs: int | None) -> Trunk:
        model = self.make_circuit(max(min(encoder.features_dim, 8), n_outputs or 1), 5)
        n_qubits = model.circuit.num_qubits
        shares = np.array_split(np.arange(n_qubits), min(n_outputs or n_qubits, n_qubits))
        parities = [SparsePauliOp.from_sparse_list([("Z" * len(share), share.tolist(), 1)], n_qubits) for share in shares]
        core, width = self.make_core(model, parities)
        activation = self.make_activation("arctan" if encoder.digits is None else "identity")
        return Trunk(width, InputScaling(encoder.features_dim, len(model.input_params)), activation, core)

    def make_head(self, width: int, n_outputs: int, copies: int = 1, *, shifted: bool = True) -> nn.Module:
        if width != n_outputs:
            raise ValueError(
                f"QuantumMlpPolicy needs one observable for each of its {n_outputs} outputs, and has {width}. "
                f"Give {n_outputs} observables, or at least as many qubits."
            )
        return OutputScaling(width, copies, shifted=shifted)

    def own_rates(self, trunks: Sequence[Trunk], heads: Sequence[nn.Module]) -> dict[nn.Module, float | None]:
        rate = None if self.input_lr is None else checks.number("input_lr", self.input_lr)
        return super().own_rates(trunks, heads) | {trunk[0]: rate for trunk in trunks}
