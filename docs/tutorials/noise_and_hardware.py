# ---
# jupyter:
#   kernelspec: {name: python3, display_name: Python 3, language: python}
# ---

# %% [markdown]
# # Noise and hardware
#
# This tutorial runs the shipped Pong agent with shots and with gate errors, and then rehearses a job for IBM Quantum.
# It sends nothing to IBM. Its last part needs the extra `ibm`: `pip install ".[ibm]"`.
#
# ## Shots and noise
#
# `set_backend` chooses what runs a model's circuit, and leaves the weights as they are. `evaluate` then also reports how
# often the agent chose the action that the ideal circuit would have chosen.

# %%
from sb3_quantum import compare_on_backend, evaluate, load_agent, set_backend

model = load_agent("hybrid-pong")

conditions = [{"shots": 10}, {"shots": 1000}, {"noise": {"depolarizing": 1e-3, "readout": 0.01}}]
results = []
for condition in conditions:
    set_backend(model, **condition)
    result = evaluate(model, episodes=1)
    results.append(result)
    print(f"{result.circuit}: a score of {result.mean:.0f}, with {result.agreement:.0%} of the ideal actions")

set_backend(model)  # ideal again

# %% [markdown]
# A game of Pong ends between -21 and 21. With 10 shots, sampling noise drowns the differences between the Q-values.
# These are single games; [Noise, shots and backends](../noise.md) has a study with more.
#
# ## One job on a quantum computer
#
# A whole game on hardware would take one job for each step. `compare_on_backend` instead plays on the ideal simulator, and
# sends a sample of the states as one job. A fake backend has a real one's qubits and calibration, and runs on your computer.

# %%
comparison = compare_on_backend(model, "fake_manila", states=20, shots=1000, episodes=1)
print(f"The same action as the ideal circuit: {comparison.on_backend.agreement:.0%}")
print(f"The error in Q, in points: {comparison.on_backend.q_error:.3f}")
print(f"That error from the shots alone: {comparison.shots_only.q_error:.3f}")

# %% [markdown]
# For a real backend, [save your IBM account](https://quantum.cloud.ibm.com/docs/guides/save-credentials) and name the backend:
#
# ```sh
# sb3-quantum hardware hybrid-pong --backend ibm_kingston
# ```
#
# The command prints the job's estimated cost, and sends nothing if that exceeds the [budget](../noise.md#billed-jobs).
