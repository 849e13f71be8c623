atari:
  n_timesteps: 40
  env_wrapper:
    - sb3_quantum.AtariProtocol:
        reward_scale: 10
  vec_env_wrapper: sb3_quantum.threaded_emulators
  frame_stack: 4
  policy: sb3_quantum.QuantumCnnPolicy
  policy_kwargs: {n_qubits: 2, n_layers: 1, encoder: compact, filters: [2, 2, 2], dueling: true, head_lr: 0.01}
  callback:
    - sb3_quantum.UseQuantumDQN:
        priority_exponent: 0.5
  learning_starts: 20
  batch_size: 4
  buffer_size: 50
  n_steps: 2
