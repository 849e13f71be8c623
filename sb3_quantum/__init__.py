"""Hybrid quantum-classical reinforcement learning for Stable-Baselines3, on compiled Qiskit circuits.

Each name is imported when it is first used, so that the command line starts without torch and Qiskit.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Importing `envs` registers the Atari games with Gymnasium. It would take most of the time of `--help`, which skips it.
if "--help" not in sys.argv:
    import_module(f"{__name__}.envs")

if TYPE_CHECKING:
    from sb3_quantum import ppo, qrdqn, sac, td3
    from sb3_quantum.dqn.learner import QuantumDQN
    from sb3_quantum.dqn.policies import ClassicalCnnPolicy, NatureCnnPolicy, QuantumCnnPolicy, QuantumMlpPolicy
    from sb3_quantum.dqn.replay import FrameReplayBuffer
    from sb3_quantum.envs.make import make_env
    from sb3_quantum.envs.protocol import AtariProtocol
    from sb3_quantum.envs.threaded import threaded_emulators
    from sb3_quantum.envs.wrappers import PlainSpaces, without_slip
    from sb3_quantum.evaluation.hardware import compare_on_backend
    from sb3_quantum.evaluation.scores import evaluate
    from sb3_quantum.evaluation.trace import to_qasm
    from sb3_quantum.finite import NonFiniteError
    from sb3_quantum.hub.export import export_agent
    from sb3_quantum.hub.load import load_agent
    from sb3_quantum.networks.extractor import QuantumFeaturesExtractor
    from sb3_quantum.quantum.backends.jobs import BudgetError
    from sb3_quantum.quantum.backends.waiting import JobError
    from sb3_quantum.quantum.circuits import layered_circuit
    from sb3_quantum.quantum.layer import QuantumLayer, set_backend
    from sb3_quantum.zoo.takeover import UseQuantumDQN

# Where __getattr__ finds each public name. The imports above are the same, for type checkers and editors.
_NAMES_BY_MODULE = {
    "dqn.learner": ["QuantumDQN"],
    "dqn.policies": ["ClassicalCnnPolicy", "NatureCnnPolicy", "QuantumCnnPolicy", "QuantumMlpPolicy"],
    "dqn.replay": ["FrameReplayBuffer"],
    "envs.make": ["make_env"],
    "envs.protocol": ["AtariProtocol"],
    "envs.threaded": ["threaded_emulators"],
    "envs.wrappers": ["PlainSpaces", "without_slip"],
    "evaluation.hardware": ["compare_on_backend"],
    "evaluation.scores": ["evaluate"],
    "evaluation.trace": ["to_qasm"],
    "finite": ["NonFiniteError"],
    "hub.export": ["export_agent"],
    "hub.load": ["load_agent"],
    "networks.extractor": ["QuantumFeaturesExtractor"],
    "quantum.backends.jobs": ["BudgetError"],
    "quantum.backends.waiting": ["JobError"],
    "quantum.circuits": ["layered_circuit"],
    "quantum.layer": ["QuantumLayer", "set_backend"],
    "zoo.takeover": ["UseQuantumDQN"],
}

__all__ = [
    "AtariProtocol",
    "BudgetError",
    "ClassicalCnnPolicy",
    "FrameReplayBuffer",
    "JobError",
    "NatureCnnPolicy",
    "NonFiniteError",
    "PlainSpaces",
    "QuantumCnnPolicy",
    "QuantumDQN",
    "QuantumFeaturesExtractor",
    "QuantumLayer",
    "QuantumMlpPolicy",
    "UseQuantumDQN",
    "compare_on_backend",
    "evaluate",
    "export_agent",
    "layered_circuit",
    "load_agent",
    "make_env",
    "ppo",
    "qrdqn",
    "sac",
    "set_backend",
    "td3",
    "threaded_emulators",
    "to_qasm",
    "without_slip",
]


def __getattr__(name: str) -> Any:
    """Import a public name or a submodule when it is first used."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    if name.isidentifier() and not name.startswith("_") and find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
