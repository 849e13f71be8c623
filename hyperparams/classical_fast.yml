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
  policy_kwargs: &network
    n_latents: 24
    n_hidden: 64
    encoder: compact
    latent_activation: pi_tanh  # no angle leaves one turn
    latent_scale: 0.16
    dueling: true
    head_lr: 2.0e-03
    optimizer_class: soap
  learning_rate: lin_1e-3  # falls to 0 at n_timesteps

  callback:
    - sb3_quantum.UseQuantumDQN:
        exploration_steps: 20000
        priority_exponent: 0.7
        round_returns: true  # a return ends with its point
        return_floor: true  # no target is below what really followed; turn it off with sticky actions or shots
  exploration_final_eps: 0.01
  gamma: 0.98
  n_steps: 5
  batch_size: 64
  max_grad_norm: .inf
  learning_starts: 4000
  train_freq: 8
  target_update_interval: 1000
  buffer_size: 100000

atari:  # Breakout, and any other *NoFrameskip-v4 game
  <<: *pong
  n_timesteps: 2500000
  env_wrapper:
    - sb3_quantum.AtariProtocol:  # for learning only: logged scores are raw
        clip_reward: true
  policy_kwargs:
    <<: *network
    encoder: motion
  callback:
    - sb3_quantum.UseQuantumDQN:
        exploration_steps: 40000
        priority_exponent: 0.7
        round_returns: true  # a return ends with its life
  gamma: 0.99
  train_freq: 16
  target_update_interval: 2000
  buffer_size: 300000
