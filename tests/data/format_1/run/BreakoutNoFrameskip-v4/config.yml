batch_size: 4
buffer_size: 50
callback:
- sb3_quantum.UseQuantumDQN:
    priority_exponent: 0.5
env_wrapper:
- sb3_quantum.AtariProtocol:
    reward_scale: 10
frame_stack: 4
learning_starts: 20
n_steps: 2
n_timesteps: 40
policy: sb3_quantum.QuantumCnnPolicy
policy_kwargs:
  dueling: true
  encoder: compact
  filters:
  - 2
  - 2
  - 2
  head_lr: 0.01
  n_layers: 1
  n_qubits: 2
vec_env_wrapper: sb3_quantum.threaded_emulators
