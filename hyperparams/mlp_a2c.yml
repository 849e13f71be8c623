# A2C on small envs with QuantumMlpPolicy.
#   python -m rl_zoo3.train --algo a2c --env CartPole-v1 -conf hyperparams/mlp_a2c.yml
CartPole-v1:
  n_timesteps: 300000
  n_envs: 16
  policy: sb3_quantum.ppo.QuantumMlpPolicy
  policy_kwargs:
    n_qubits: 4
    n_layers: 5
    head_lr: 0.5
  use_rms_prop: false  # Adam. This key is also how `sb3-quantum train` tells A2C from PPO.
  learning_rate: lin_2e-2
  n_steps: 32
  gamma: 0.98
  max_grad_norm: .inf
