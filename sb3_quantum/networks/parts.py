"""Find the acting network, its circuit and the target networks in a model of any algorithm."""

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_quantum.networks.own_circuit import STATE_KEY
from sb3_quantum.networks.trunk import Trunk
from sb3_quantum.quantum.layer import QuantumLayer

VALUE_NETWORKS = ("q_net", "quantile_net")  # the attributes that hold DQN's and QR-DQN's online networks
ENTROPY_WEIGHT = "log_ent_coef"  # SAC learns this outside its policy
TARGET = "_target"  # the suffix of a target network's name


def acting_network(model: BaseAlgorithm) -> BasePolicy:
    """Find the network that chooses the actions.

    :param model: a model of any algorithm.
    :return: its Q-network or its actor, or the whole policy under PPO and A2C.
    """
    for name in (*VALUE_NETWORKS, "actor"):
        network = getattr(model.policy, name, None)
        if isinstance(network, BasePolicy):
            return network
    return model.policy


def acting_trunk(model: BaseAlgorithm) -> Trunk | None:
    """Find the trunk that chooses the actions.

    :param model: a model of any algorithm.
    :return: the trunk, or ``None`` if the network is not one of this package's.
    """
    # Under PPO and A2C, the actor's trunk comes before the critic's.
    trunks = (module for module in acting_network(model).modules() if isinstance(module, Trunk))
    return next(trunks, None)


def acting_circuit(model: BaseAlgorithm) -> QuantumLayer | None:
    """Find the circuit that chooses the actions.

    :param model: a model of any algorithm.
    :return: the circuit's layer, or ``None`` if the network is classical.
    """
    trunk = acting_trunk(model)
    return trunk.core if trunk is not None and isinstance(trunk.core, QuantumLayer) else None


def is_weight(name: str) -> bool:
    """Tell the learnt entries of a ``state_dict`` from the copies and constants.

    :param name: an entry's key.
    :return: ``False`` for a target network, for ``TorchConnector``'s alias of the circuit's weights, for a stored circuit,
        and for SAC's fixed entropy coefficient.
    """
    path = name.split(".")
    return not path[0].endswith(TARGET) and path[-1] not in ("_weights", STATE_KEY, "ent_coef_tensor")


def copy_to_targets(policy: BasePolicy) -> None:
    """Make each target network equal to its online network.

    :param policy: a policy of any algorithm. One without target networks is left as it is.
    """
    for name, target in policy.named_children():
        if name.endswith(TARGET):
            online = policy.get_submodule(name.removesuffix(TARGET))
            target.load_state_dict(online.state_dict())
