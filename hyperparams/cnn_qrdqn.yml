# QR-DQN on Atari with QuantumCnnPolicy: a starting point, not tuned.
#   python -m rl_zoo3.train --algo qrdqn --env PongNoFrameskip-v4 -conf hyperparams/cnn_qrdqn.yml
atari:
  env_wrapper:
    - sb3_quantum.AtariProtocol:
        clip_reward: true
  vec_env_wrapper: sb3_quantum.threaded_emulators
  frame_stack: 4
  policy: sb3_quantum.qrdqn.QuantumCnnPolicy
  policy_kwargs:
    n_qubits: 4
    n_layers: 6
    measure: XYZ
    encoder: compact
    latent_activation: pi_tanh
    latent_scale: 0.16
    head_lr: 2.0e-03
    n_quantiles: 32
  n_timesteps: 1000000
  learning_rate: lin_5e-4
  exploration_fraction: 0.03
  batch_size: 32
  learning_starts: 5000
  target_update_interval: 1000
  buffer_size: 100000
  replay_buffer_class: "__import__('sb3_quantum').FrameReplayBuffer"
  replay_buffer_kwargs:  # SB3 hands a custom buffer neither n_steps nor gamma
    n_steps: 5
    gamma: 0.99
  gamma: 0.99
