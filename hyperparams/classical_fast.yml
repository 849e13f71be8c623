# The twin of hybrid_fast: the same in all but 64 ReLUs in the circuit's place.
# Written by scripts/write_settings.py: edit a copy, not this file. docs/results.md has the scores.
#   sb3-quantum train classical_fast --env PongNoFrameskip-v4 --out runs/classical_fast
PongNoFrameskip-v4: &pong
  n_timesteps: 400000
  n_envs: 8
  env_wrapper:
    - sb3_quantum.AtariProtocol
  vec_env_wrapper: sb3_quantum.threaded_emulators
  frame_stack: 4

  policy: sb3_quantum.ClassicalCnnPolicy
  policy_kwargs:
    n_latents: 24
    n_hidden: 64
    encoder: compact
    latent_activation: pi_tanh  # no angle leaves one turn
    latent_scale: 0.16
    dueling: true
    head_lr: 2.0e-03
    optimizer_kwargs:
      eps: 1.0e-05
  learning_rate: lin_5e-4  # falls to 0 at n_timesteps

  callback:
    - sb3_quantum.UseQuantumDQN:
        exploration_steps: 30000
        priority_exponent: 0.7
  exploration_final_eps: 0.01
  gamma: 0.99
  n_steps: 5
  batch_size: 32
  max_grad_norm: .inf
  learning_starts: 5000
  train_freq: 4
  target_update_interval: 1000
  buffer_size: 100000

atari:  # Breakout, and any other *NoFrameskip-v4 game
  <<: *pong
  n_timesteps: 2000000
  env_wrapper:
    - sb3_quantum.AtariProtocol:  # for learning only: logged scores are raw
        clip_reward: true
        life_penalty: 1.0
  callback:
    - sb3_quantum.UseQuantumDQN:
        exploration_steps: 60000
        priority_exponent: 0.7
  target_update_interval: 2000
  buffer_size: 200000
