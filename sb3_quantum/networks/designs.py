"""The ``policy_kwargs`` of each kind of network, as dataclasses that check the options and build the layers.

Such a dataclass is called a design. All algorithms share the designs, and every network has the same three stages::

    observation -> encoder -> features -> trunk -> head -> Q-values, logits or actions

The trunk maps the features to latents, applies an activation, and runs its core: the circuit, or classical layers.
Saved models depend on the names of this module, of these classes and of the layers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
from gymnasium import spaces
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_quantum import checks
from sb3_quantum.limits import MAX_UNITS
from sb3_quantum.networks.circuit_json import circuit_to_json, observables_from_json
from sb3_quantum.networks.encoders import ENCODERS, MIN_IMAGE_SIDE, MotionEncoder
from sb3_quantum.networks.layers import (
    ACTIVATIONS,
    DuelingHead,
    InputScaling,
    LatentActivation,
    MatchedClassicalCore,
    OutputScaling,
    glorot,
)
from sb3_quantum.networks.observations import image_encoder, is_discrete, vector_encoder
from sb3_quantum.networks.own_circuit import CircuitSource, read_circuit, without_entanglement
from sb3_quantum.networks.trunk import Trunk
from sb3_quantum.plain import Options
from sb3_quantum.quantum.circuits import Observables, ParametrizedCircuit, layered_circuit, single_qubit_paulis
from sb3_quantum.quantum.layer import QuantumLayer

LAYOUT_OPTIONS = ("entangler", "topology", "rotation_axes", "encoding_axis")  # passed on to layered_circuit
START_OPTIONS = ("init_from", "init_parts")  # only for a new network: a saved one has its weights already
PARTS = ("encoder", "latent", "circuit", "head", "critic")  # what init_from can copy

# The default sizes of the built-in circuit, after a CNN and in QuantumMlpPolicy.
CNN_QUBITS = 4
CNN_LAYERS = 4
MLP_OBSERVATION_QUBITS = 8  # one qubit for each observed number, up to this many
MLP_LAYERS = 5

NATURE_HIDDEN_UNITS = 512

# Upper limits on the options.
MAX_QUBITS = 127
MAX_LAYERS = 1_000
MAX_LETTERS = 16  # in measure and rotation_axes
MAX_OBSERVABLES = 4_096
MAX_FILTERS = 1_024

# The learning rate of each part that has its own parameter group. None stands for the algorithm's learning_rate.
Rates: TypeAlias = dict[nn.Module, float | None]


def refuse_unsupported(**options: bool) -> None:
    """Check options of SB3's policies that this package's policies do not support.

    :param options: each option's name and value, such as ``use_sde=False``.
    :raises ValueError: if one of them is true.
    """
    for name, wanted in options.items():
        if wanted:
            raise ValueError(f"{name} is not supported by this package's policies: leave it out, or set it to false")


@dataclass(kw_only=True)
class Design:
    """The options that every policy takes, and the methods that build a network from them.

    An option that ends in ``_lr`` is the initial learning rate of one part. It follows the schedule of the algorithm's
    ``learning_rate`` in proportion. ``None`` stands for ``learning_rate`` itself, and 0 freezes the part.

    :param head_lr: the learning rate of the last layer.
    :param init_from: a trained agent, named as for ``load_agent``. Each part that matches starts from its weights.
    :param init_parts: copy only these of ``PARTS``, and require them to match.
    :raises ValueError: if an option is not valid, or would be ignored.
    """

    head_lr: float | None = None
    init_from: str | Path | None = None
    init_parts: Sequence[str] | None = None

    @classmethod
    def option_names(cls) -> list[str]:
        """The keys that ``policy_kwargs`` can have for this design."""
        return [field.name for field in fields(cls)]

    @classmethod
    def from_options(cls, options: Options) -> Self:
        """Make a design from a policy's keyword arguments.

        :param options: the ``policy_kwargs`` that the policy's own constructor does not name.
        :return: the checked design.
        :raises ValueError: if an option is unknown, is not valid, or would be ignored, as SB3's ``net_arch`` would.
        """
        # An empty net_arch asks for no hidden layers, which is what these networks have.
        options = {key: value for key, value in options.items() if not (key == "net_arch" and value in (None, []))}

        # Only PPO, A2C and SAC pass use_sde, and their own policies do not pass it on.
        if "use_sde" in options:
            name = "QuantumMlpPolicy" if cls is QuantumMlpDesign else "QuantumCnnPolicy"
            raise ValueError(
                f"This policy is for another algorithm. Under PPO or A2C use sb3_quantum.ppo.{name}, "
                f"and under SAC use sb3_quantum.sac.{name}."
            )
        if "net_arch" in options:
            raise ValueError(
                "This policy has no hidden MLP, so net_arch would be ignored. RL Zoo's -optimize replaces policy_kwargs "
                "with a net_arch and cannot tune it: use `sb3-quantum tune`."
            )
        for key in options:
            if key not in cls.option_names():
                raise ValueError(f"This policy has no option {key!r}. {checks.suggest(key, cls.option_names())}")
        return cls(**options)

    def __post_init__(self) -> None:
        for name in self.option_names():
            value = getattr(self, name)
            if name.endswith("_lr") and value is not None:
                setattr(self, name, checks.number(name, value))

        if not isinstance(self.init_from, str | Path | None):
            raise ValueError(f"init_from must be an agent's name, folder or Hub id, not {self.init_from!r:.60}")
        if self.init_from is None:
            self._require_default("init_parts", when="without init_from")
        elif self.init_parts is not None:
            parts = self.init_parts if isinstance(self.init_parts, list | tuple) else [self.init_parts]
            self.init_parts = [checks.choice("part in init_parts", part, PARTS) for part in parts]

    def _require_default(self, *names: str, when: str) -> None:
        """Raise a ``ValueError`` if one of these options was set. ``when`` says in which case it has no effect."""
        for name in names:
            default = getattr(type(self), name)
            if getattr(self, name) != default:
                raise ValueError(f"{name} would be ignored {when}. Set it to its default, {default!r}.")

    def make_encoder(self, observation_space: spaces.Space) -> BaseFeaturesExtractor:
        """Build the first stage, from observations to features ``(B, features_dim)``.

        :param observation_space: the env's observation space.
        :return: an SB3 features extractor.
        :raises ValueError: if this design cannot take such observations.
        """
        raise NotImplementedError

    def make_trunk(self, encoder: BaseFeaturesExtractor, n_outputs: int | None) -> Trunk:
        """Build the second stage, from the features to the head's inputs ``(B, trunk.width)``.

        :param encoder: the first stage.
        :param n_outputs: the number of outputs that the head will have, or ``None`` if that is not known.
        :return: the trunk.
        :raises ValueError: if the options give no usable circuit.
        """
        raise NotImplementedError

    def make_head(self, width: int, n_outputs: int, copies: int = 1) -> nn.Module:
        """Build the last stage of a network that estimates values.

        :param width: the number of the trunk's outputs.
        :param n_outputs: the number of values: one for each action, or 1 for a state's value.
        :param copies: the number of outputs for each value, which is QR-DQN's number of quantiles.
        :return: a layer from ``(B, width)`` to ``(B, copies * n_outputs)``.
        :raises ValueError: if the trunk's width does not suit this design's head.
        """
        raise NotImplementedError

    def make_actor_head(self, width: int, n_outputs: int) -> nn.Module:
        """Build the last stage of an actor.

        :param width: the number of the trunk's outputs.
        :param n_outputs: the number of logits, or of continuous actions.
        :return: a layer from ``(B, width)`` to ``(B, n_outputs)``.
        :raises ValueError: if the trunk's width or an option does not suit an actor.
        """
        return self.make_head(width, n_outputs)

    def own_rates(self, encoder: nn.Module, trunks: Sequence[Trunk], heads: Sequence[nn.Module]) -> Rates:
        """List the parts of a network that get a parameter group of their own in the optimizer.

        Heads and ``InputScaling`` layers always get one, and any other part only if its rate is set. A saved optimizer
        loads only into the same groups in the same order, so this rule must not change.

        :param encoder: the network's encoder.
        :param trunks: its trunks; an actor-critic network can have two.
        :param heads: its heads.
        :return: each such part with its learning rate.
        """
        rates: Rates = dict.fromkeys(heads, self.head_lr)
        for trunk in trunks:
            rates |= self._trunk_rates(trunk)
        return rates

    def _trunk_rates(self, trunk: Trunk) -> Rates:
        """The entries of :meth:`own_rates` for the layers of one trunk."""
        return {}


@dataclass(kw_only=True)
class ImageDesign(Design):
    """The options of the networks that begin with a CNN and end with a linear head.

    :param encoder: ``"nature"`` (the thesis's), ``"compact"``, ``"motion"``, ``"scene"`` or ``"small"``.
        The default is ``"nature"``, or ``"small"`` for images below 36x36.
    :param encoder_lr: the encoder's learning rate. 0 also freezes its running statistics.
    :param filters: the numbers of filters in the first three convolutions, in place of the encoder's defaults.
    :param shift_probability: the chance that the ``"motion"`` or ``"scene"`` encoder moves a training batch by a few pixels.
    :param dueling: split the head into a state's value and the actions' advantages.
    """

    encoder: str | None = None
    encoder_lr: float | None = None
    filters: Sequence[int] | None = None
    shift_probability: float = 1.0
    dueling: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder is not None:
            self.encoder = checks.choice("encoder", self.encoder, ENCODERS)
        self.shift_probability = checks.number("shift_probability", self.shift_probability, maximum=1)
        if self.encoder not in ("motion", "scene"):
            self._require_default("shift_probability", when='unless the encoder is "motion" or "scene"')
        checks.flag("dueling", self.dueling)
        if self.filters is not None:
            if not (isinstance(self.filters, list | tuple) and len(self.filters) == 3):
                raise ValueError(f"filters must be a list of three numbers, not {self.filters!r}")
            self.filters = tuple(checks.integer("filters", count, maximum=MAX_FILTERS) for count in self.filters)

    def make_encoder(self, observation_space: spaces.Space) -> BaseFeaturesExtractor:
        return image_encoder(observation_space, self._make_cnn)

    def _make_cnn(self, image_space: spaces.Box) -> BaseFeaturesExtractor:
        """Build the encoder for one image of shape ``(channels, height, width)``."""
        shorter_side = min(image_space.shape[1:])
        default = "nature" if shorter_side >= MIN_IMAGE_SIDE else "small"
        encoder_class = ENCODERS[self.encoder or default]
        encoder = encoder_class(image_space) if self.filters is None else encoder_class(image_space, tuple(self.filters))
        if isinstance(encoder, MotionEncoder):
            encoder.shift_probability = self.shift_probability
        return encoder

    def make_head(self, width: int, n_outputs: int, copies: int = 1) -> nn.Module:
        if self.dueling:
            return glorot(DuelingHead(width, n_outputs, copies))
        return glorot(nn.Linear(width, copies * n_outputs))

    def make_actor_head(self, width: int, n_outputs: int) -> nn.Module:
        self._require_default("dueling", when="in a policy with an actor, which has no Q-values")
        return super().make_actor_head(width, n_outputs)

    def own_rates(self, encoder: nn.Module, trunks: Sequence[Trunk], heads: Sequence[nn.Module]) -> Rates:
        rates = super().own_rates(encoder, trunks, heads)
        if self.encoder_lr is not None:
            rates[encoder] = self.encoder_lr
        return rates


@dataclass(kw_only=True)
class LatentDesign(Design):
    """The options of the networks that have latents: the circuit's inputs, or the classical reference's bottleneck.

    :param latent_activation: ``"identity"``, ``"pi_tanh"``, ``"2pi_sigmoid"``, ``"tanh"`` or ``"arctan"``.
    :param latent_scale: a constant factor on the latents, before that activation.
    :param latent_lr: the learning rate of the layer that gives the latents.
    """

    latent_activation: str | None = None
    latent_scale: float = 1.0
    latent_lr: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.latent_scale = checks.number("latent_scale", self.latent_scale, positive=True)
        if self.latent_activation is not None:
            self.latent_activation = checks.choice("latent_activation", self.latent_activation, ACTIVATIONS)

    def make_activation(self, default: str = "identity", n_weights: int = 0) -> LatentActivation:
        """Build the activation of the latents.

        :param default: the activation's name, unless ``latent_activation`` is set.
        :param n_weights: the number of trainable factors after it: one for each latent, or 0 for none.
        :return: the layer.
        """
        return LatentActivation(self.latent_activation or default, self.latent_scale, n_weights)

    def _trunk_rates(self, trunk: Trunk) -> Rates:
        return {} if self.latent_lr is None else {trunk.latent: self.latent_lr}


@dataclass(kw_only=True)
class CircuitDesign(LatentDesign):
    """The options of the networks that have a circuit.

    :param n_qubits: the number of qubits in the built-in circuit.
    :param n_layers: the number of its layers.
    :param entangler: its two-qubit gate. This and the next three options are those of ``layered_circuit``.
    :param topology: the pairs of qubits that it entangles.
    :param rotation_axes: the axes of its trainable rotations.
    :param encoding_axis: the axis of its rotations by the inputs.
    :param circuit: your own circuit instead: ``"module:function"``, an OpenQASM 3 or QPY file, a ``QuantumCircuit``, or
        the tuple ``(circuit, input_params, weight_params)``.
    :param circuit_kwargs: the arguments of that function.
    :param input_params: the parameters of that ``QuantumCircuit`` that take the latents.
    :param weight_params: its trainable parameters.
    :param weight_init: how the circuit's weights are initialised, as for ``QuantumLayer``.
    :param input_scaling: give each of the circuit's inputs a trainable factor, which starts at 1.
    :param input_lr: the learning rate of those factors.
    :param circuit_lr: the learning rate of the circuit's weights.
    :param measure: the Pauli operators that are measured on each qubit, such as ``"XYZ"``.
    :param observables: your own instead: Pauli labels, dicts of labels and coefficients, or ``SparsePauliOp``.
    :param entangle: ``False`` is a control experiment that removes the gates on several qubits.
    :param freeze_circuit: ``True`` is a control experiment in which the circuit keeps its initial weights.
    :param classical_core: ``True`` is a control experiment that replaces the circuit by classical layers with as many weights.
    :param backend: the name of the backend that runs the circuit. This and the next three options are those of
        ``QuantumLayer``, as names and plain data only.
    :param shots: the number of shots from which an expectation value is estimated.
    :param noise: the noise to simulate.
    :param gradient: the method that estimates the circuit's gradients.
    """

    n_qubits: int | None = None
    n_layers: int | None = None
    entangler: str | None = None
    topology: str | None = None
    rotation_axes: str | None = None
    encoding_axis: str | None = None
    circuit: CircuitSource | None = None
    circuit_kwargs: Options | None = None
    input_params: Sequence[Parameter] | None = None
    weight_params: Sequence[Parameter] | None = None
    weight_init: str | None = None
    input_scaling: bool | None = None
    input_lr: float | None = None
    circuit_lr: float | None = None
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
        if self.input_scaling is not None:
            checks.flag("input_scaling", self.input_scaling)

        # Sizes.
        if self.n_qubits is not None:
            self.n_qubits = checks.integer("n_qubits", self.n_qubits, maximum=MAX_QUBITS)
        if self.n_layers is not None:
            self.n_layers = checks.integer("n_layers", self.n_layers, maximum=MAX_LAYERS)
        for name in ("measure", "rotation_axes"):
            letters = getattr(self, name)
            if isinstance(letters, str) and len(letters) > MAX_LETTERS:
                raise ValueError(f"{name} can have at most {MAX_LETTERS} letters, not {len(letters):,}")
        if isinstance(self.observables, list | tuple) and len(self.observables) > MAX_OBSERVABLES:
            raise ValueError(f"There can be at most {MAX_OBSERVABLES:,} observables, not {len(self.observables):,}")

        # Types. The values are checked when the circuit is built.
        if not isinstance(self.circuit_kwargs, dict | None):
            raise ValueError(f"circuit_kwargs must be a mapping, not {self.circuit_kwargs!r}")
        if not (isinstance(self.backend, str | None) and isinstance(self.noise, str | dict | None)):
            raise ValueError(
                "backend and noise in policy_kwargs must be names or plain data, because SB3 pickles policy_kwargs, "
                "credentials and all, into every saved model. Attach a live one with sb3_quantum.set_backend(model, ...)."
            )
        self._check_combinations()

    def _check_combinations(self) -> None:
        """Raise a ``ValueError`` for an option that another one would leave without effect.

        ``classical_core`` can go with the options that shape a circuit, because it copies that circuit's sizes.
        """
        if self.circuit is None:
            self._require_default("circuit_kwargs", when="without your own circuit")
        else:
            self._require_default("n_qubits", "n_layers", *LAYOUT_OPTIONS, when="with your own circuit")
        lists_parameters = self.input_params is not None or self.weight_params is not None
        if lists_parameters and not isinstance(self.circuit, QuantumCircuit):
            raise ValueError("input_params and weight_params would be ignored unless circuit is a QuantumCircuit")
        if self.observables is not None:
            self._require_default("measure", when="with your own observables")
        if not self.scales_inputs:
            self._require_default("input_lr", when="without input_scaling")
        if self.classical_core:
            quantum_options = ("entangle", "freeze_circuit", "backend", "shots", "noise", "gradient")
            self._require_default(*quantum_options, when="with classical_core")

    @property
    def scales_inputs(self) -> bool:
        """Whether the circuit's inputs have trainable factors: ``input_scaling``, or this design's default for it."""
        return bool(self.input_scaling)

    @cached_property
    def own_circuit(self) -> ParametrizedCircuit | None:
        """The user's circuit, if any. It is read only once, so that the online and the target network get the same one."""
        if self.circuit is None:
            return None
        return read_circuit(self.circuit, self.circuit_kwargs, self.input_params, self.weight_params)

    @cached_property
    def stored_circuit(self) -> Options | None:
        """The user's circuit as JSON data, if any. It keeps its entangling gates even if ``entangle`` is false."""
        return None if self.own_circuit is None else circuit_to_json(self.own_circuit)

    def make_circuit(self, default_qubits: int, default_layers: int) -> ParametrizedCircuit:
        """Build the user's circuit if there is one, and otherwise the built-in circuit.

        :param default_qubits: the built-in circuit's number of qubits, unless ``n_qubits`` is set.
        :param default_layers: its number of layers, unless ``n_layers`` is set.
        :return: the circuit with its inputs and weights.
        :raises ValueError: if the options give no usable circuit.
        """
        if self.own_circuit is not None:
            return self.own_circuit if self.entangle else without_entanglement(self.own_circuit)
        n_qubits = self.n_qubits or default_qubits
        n_layers = self.n_layers or default_layers
        layout = {name: getattr(self, name) for name in LAYOUT_OPTIONS if getattr(self, name) is not None}
        return layered_circuit(n_qubits, n_layers, entangle=self.entangle, **layout)

    def make_core(self, ansatz: ParametrizedCircuit, default_observables: Observables | None = None) -> tuple[nn.Module, int]:
        """Build the layer that runs a circuit, or the classical layers that replace it under ``classical_core``.

        :param ansatz: the circuit.
        :param default_observables: what is measured unless ``measure`` or ``observables`` is set. ``None`` is Z on each qubit.
        :return: the layer, and its number of outputs.
        :raises ValueError: if the observables or the backend's options are not valid.
        """
        observables: Observables | None
        if self.measure is not None:
            observables = single_qubit_paulis(ansatz.circuit.num_qubits, self.measure)
        elif self.observables is not None:
            observables = observables_from_json(self.observables)
        else:
            observables = default_observables

        layer = QuantumLayer(
            ansatz.circuit,
            ansatz.input_params,
            ansatz.weight_params,
            observables,
            self.backend,
            shots=self.shots,
            noise=self.noise,
            gradient=self.gradient,
            weight_init=self.weight_init,
        )
        layer.requires_grad_(not self.freeze_circuit)
        width = len(layer.observables)
        if self.classical_core:
            return MatchedClassicalCore(len(ansatz.input_params), width, len(ansatz.weight_params)), width
        return layer, width

    def _linear_trunk(
        self, n_features: int, ansatz: ParametrizedCircuit, core: nn.Module, width: int, default_activation: str
    ) -> Trunk:
        """Build a trunk in which a linear layer maps the features to the circuit's inputs."""
        n_inputs = len(ansatz.input_params)
        latent = glorot(nn.Linear(n_features, n_inputs))
        activation = self.make_activation(default_activation, n_weights=n_inputs if self.scales_inputs else 0)
        return Trunk(width, latent, activation, core, self.stored_circuit)

    def _trunk_rates(self, trunk: Trunk) -> Rates:
        rates = super()._trunk_rates(trunk)
        # The input factors are either the latent layer itself or, after a linear layer, part of the activation.
        if isinstance(trunk.latent, InputScaling):
            rates[trunk.latent] = self.latent_lr if self.input_lr is None else self.input_lr
        elif self.input_lr is not None:
            rates[trunk.activation] = self.input_lr
        if self.circuit_lr is not None:
            rates[trunk.core] = self.circuit_lr
        return rates


@dataclass(kw_only=True)
class QuantumCnnDesign(CircuitDesign, ImageDesign):
    """The hybrid network: a CNN, a linear layer, the circuit (4 qubits by 4 layers by default) and a linear head."""

    def make_trunk(self, encoder: BaseFeaturesExtractor, n_outputs: int | None) -> Trunk:
        ansatz = self.make_circuit(CNN_QUBITS, CNN_LAYERS)
        core, width = self.make_core(ansatz)
        return self._linear_trunk(encoder.features_dim, ansatz, core, width, default_activation="identity")


@dataclass(kw_only=True)
class ClassicalCnnDesign(LatentDesign, ImageDesign):
    """The thesis's classical reference: the hybrid network with a hidden layer of ReLUs in the circuit's place.

    :param n_latents: the width of the linear bottleneck after the CNN.
    :param n_hidden: the number of ReLUs.
    """

    n_latents: int = 16
    n_hidden: int = 512

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n_latents = checks.integer("n_latents", self.n_latents, maximum=MAX_UNITS)
        self.n_hidden = checks.integer("n_hidden", self.n_hidden, maximum=MAX_UNITS)

    def make_trunk(self, encoder: BaseFeaturesExtractor, n_outputs: int | None) -> Trunk:
        core = nn.Sequential(glorot(nn.Linear(self.n_latents, self.n_hidden)), nn.ReLU())
        bottleneck = glorot(nn.Linear(encoder.features_dim, self.n_latents))
        return Trunk(self.n_hidden, bottleneck, self.make_activation(), core)


@dataclass(kw_only=True)
class NatureCnnDesign(ImageDesign):
    """The network of Mnih et al. (2015): a CNN, 512 ReLUs and a linear head, without a bottleneck."""

    def make_trunk(self, encoder: BaseFeaturesExtractor, n_outputs: int | None) -> Trunk:
        hidden = glorot(nn.Linear(encoder.features_dim, NATURE_HIDDEN_UNITS))
        return Trunk(NATURE_HIDDEN_UNITS, hidden, nn.Identity(), nn.ReLU())


@dataclass(kw_only=True)
class QuantumMlpDesign(CircuitDesign):
    """Data re-uploading with trainable input and output scaling (Skolik, Jerbi and Dunjko, arXiv:2103.15084).

    By default there are 5 layers, and a qubit for each observed number (up to 8) or each output, whichever is more.
    The qubits are divided among the outputs, and each output measures the product of Z on its qubits.
    ``Box`` observations pass through arctan.

    :param projection: map the observation to the circuit's inputs by a linear layer, so that it can have any size.
    """

    projection: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.flag("projection", self.projection)
        if not self.projection:
            if not self.scales_inputs:
                self._require_default("latent_lr", when="without input_scaling or projection")
            if self.input_lr is not None:
                self._require_default("latent_lr", when="beside input_lr: without projection, they are the same layer's rate")

    @property
    def scales_inputs(self) -> bool:
        if self.input_scaling is None:
            return not self.projection
        return self.input_scaling

    def make_encoder(self, observation_space: spaces.Space) -> BaseFeaturesExtractor:
        return vector_encoder(observation_space)

    def make_trunk(self, encoder: BaseFeaturesExtractor, n_outputs: int | None) -> Trunk:
        n_features = encoder.features_dim
        default_qubits = max(min(n_features, MLP_OBSERVATION_QUBITS), n_outputs or 1)
        ansatz = self.make_circuit(default_qubits, MLP_LAYERS)

        n_qubits = ansatz.circuit.num_qubits
        n_observables = min(n_outputs or n_qubits, n_qubits)
        core, width = self.make_core(ansatz, _parity_observables(n_qubits, n_observables))
        if self.projection:
            return self._linear_trunk(n_features, ansatz, core, width, default_activation="arctan")

        # Without input scaling this layer still repeats the features, and its factors stay at 1.
        scaling = InputScaling(n_features, len(ansatz.input_params))
        scaling.requires_grad_(self.scales_inputs)
        # The encoder has turned discrete observations into the angles 0 and pi already.
        activation = self.make_activation("identity" if is_discrete(encoder._observation_space) else "arctan")
        return Trunk(width, scaling, activation, core, self.stored_circuit)

    def make_head(self, width: int, n_outputs: int, copies: int = 1) -> nn.Module:
        self._require_width(width, n_outputs)
        return OutputScaling(width, copies)

    def make_actor_head(self, width: int, n_outputs: int) -> nn.Module:
        self._require_width(width, n_outputs)
        return OutputScaling(width, shifted=False)

    def _require_width(self, width: int, n_outputs: int) -> None:
        if width != n_outputs:
            raise ValueError(
                f"QuantumMlpPolicy needs one observable for each of its {n_outputs} outputs, and has {width}. "
                f"Give {n_outputs} observables, or at least as many qubits."
            )


def _parity_observables(n_qubits: int, n_observables: int) -> list[SparsePauliOp]:
    """Split the qubits into ``n_observables`` groups of neighbours, and return the product of Z on each group."""
    groups = np.array_split(np.arange(n_qubits), n_observables)
    return [SparsePauliOp.from_sparse_list([("Z" * len(group), group.tolist(), 1)], n_qubits) for group in groups]
