"""Qiskit circuits as torch layers. Nothing here knows of reinforcement learning."""
