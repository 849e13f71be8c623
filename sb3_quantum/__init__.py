"""Hybrid quantum-classical reinforcement learning for Stable-Baselines3, on compiled Qiskit circuits."""

from sb3_quantum import ppo, qrdqn
from sb3_quantum.atari.make import make_env
from sb3_quantum.atari.protocol import AtariProtocol
from sb3_quantum.atari.threaded import threaded_emulators
from sb3_quantum.dqn.learner import QuantumDQN
from sb3_quantum.dqn.policies import ClassicalCnnPolicy, NatureCnnPolicy, QuantumCnnPolicy, QuantumMlpPolicy
from sb3_quantum.dqn.replay import FrameReplayBuffer
from sb3_quantum.networks.extractor import QuantumFeaturesExtractor
from sb3_quantum.quantum.circuits import layered_circuit
from sb3_quantum.quantum.layer import QuantumLayer, set_backend
from sb3_quantum.settings.takeover import UseQuantumDQN
