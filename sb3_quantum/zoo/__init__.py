"""All that knows RL Zoo: the folders that it writes and reads, and how its ``DQN`` becomes a ``QuantumDQN``."""
