# The twin of hybrid_fast: the same in all but 64 ReLUs in the circuit's place.
# Written by scripts/write_settings.py: edit a copy, not this file. docs/results.md has the scores.
#   sb3-quantum train classical_fast --env BreakoutNoFrameskip-v4 --out runs/classical_fast
atari:  # any *NoFrameskip-v4 game
  n_timesteps: 4000000  # agent steps of 4 frames each; Pong needs only 1500000
  n_envs: 16

  env_wrapper:
    - sb3_quantum.AtariProtocol:
        sticky_actions: 0.25  # with the no-op starts, so that no game can be learnt by rote
        noop_max: 30
        clip_reward: true  # for learning only: logged scores are raw
  vec_env_wrapper: sb3_quantum.threaded_emulators
  frame_stack: 4

  policy: sb3_quantum.ClassicalCnnPolicy
  policy_kwargs:
    n_latents: 24
    n_hidden: 64
    encoder: scene
    shift_probability: 0.5  # the chance that a training batch is shifted
    latent_activation: pi_tanh  # no angle leaves one turn
    latent_scale: 0.16
    dueling: true
    head_lr: 2.0e-03
    optimizer_class: soap
  learning_rate: lin_1e-3  # falls to 0 at n_timesteps

  callback:  # turns Zoo's DQN into QuantumDQN
    - sb3_quantum.UseQuantumDQN:
        exploration_steps: 40000
        munchausen: 0.9
        priority_exponent: 0.5
        round_returns: true  # a return ends with its life, or with its point in Pong
  exploration_final_eps: 0.01
  gamma: 0.997
  n_steps: 3
  batch_size: 64
  max_grad_norm: .inf
  learning_starts: 4000
  train_freq: 16
  target_update_interval: 2000
  buffer_size: 500000  # 3.7 GB
