# Hybrid, 4 qubits x 4 layers: pi_tanh latents, head rate 0.00025, rewards x1.
# From D. Freinberger's thesis (TU Wien, 2024). Written by scripts/write_settings.py: edit a copy, not this file.
#   python -m rl_zoo3.train --algo dqn --env BreakoutNoFrameskip-v4 -conf hyperparams/hybrid_1.yml --eval-freq -1
atari:  # Pong, Breakout, and any other *NoFrameskip-v4 game
  n_timesteps: 2500000  # agent steps of 4 frames each
  n_envs: 1  # more are faster, and keep the updates per step

  env_wrapper:
    - sb3_quantum.AtariProtocol:
        reward_scale: 1  # for learning only: logged scores are raw
  vec_env_wrapper: sb3_quantum.threaded_emulators  # used only with several envs
  frame_stack: 4

  policy: sb3_quantum.QuantumCnnPolicy
  policy_kwargs:
    n_qubits: 4
    n_layers: 4
    latent_activation: pi_tanh
    head_lr: 2.5e-04
  learning_rate: 2.5e-04  # Adam's, for all but the head

  callback:  # turns Zoo's DQN into QuantumDQN
    - sb3_quantum.UseQuantumDQN:
        loss: mse
        exploration_steps: 250000  # counted from the end of the warm-up
  exploration_initial_eps: 1.0
  exploration_final_eps: 0.01
  gamma: 0.99
  batch_size: 64
  max_grad_norm: .inf  # no clipping
  learning_starts: 20000
  train_freq: 4
  gradient_steps: 1
  target_update_interval: 8000
  buffer_size: 100000
  replay_buffer_class: "__import__('sb3_quantum').FrameReplayBuffer"  # 0.74 GB instead of 5.64
