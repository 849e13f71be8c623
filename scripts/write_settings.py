"""Write the Atari settings: the thesis's sixteen, and our recipe with its twin. A test checks that they are current."""

from pathlib import Path

from sb3_quantum.config.thesis import SETTINGS, STEPS, Setting

TEMPLATE = """\
# {summary}
# From D. Freinberger's thesis (TU Wien, 2024). Written by scripts/write_settings.py: edit a copy, not this file.
#   python -m rl_zoo3.train --algo dqn --env BreakoutNoFrameskip-v4 -conf hyperparams/{name}.yml --eval-freq -1
atari:  # Pong, Breakout, and any other *NoFrameskip-v4 game
  n_timesteps: {steps}  # agent steps of 4 frames each
  n_envs: 1  # more are faster, and keep the updates per step

  env_wrapper:
    - sb3_quantum.AtariProtocol:
        reward_scale: {reward_scale}  # for learning only: logged scores are raw
  vec_env_wrapper: sb3_quantum.threaded_emulators  # used only with several envs
  frame_stack: 4

  policy: sb3_quantum.{policy}
  policy_kwargs:
{options}
    head_lr: {head_lr:.1e}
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
"""


FAST_TEMPLATE = """\
# {summary}
# Written by scripts/write_settings.py: edit a copy, not this file. docs/results.md has the scores.
#   sb3-quantum train {name} --env BreakoutNoFrameskip-v4 --out runs/{name}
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

  policy: sb3_quantum.{policy}
  policy_kwargs:
{options}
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
"""
FAST = {
    "hybrid_fast": (
        "Our best hybrid recipe: 4 qubits x 6 layers. Every Q-value is a linear map of the circuit's outputs.",
        "QuantumCnnPolicy",
        {"n_qubits": 4, "n_layers": 6, "measure": "XYZ"},
    ),
    "classical_fast": (
        "The twin of hybrid_fast: the same in all but 64 ReLUs in the circuit's place.",
        "ClassicalCnnPolicy",
        {"n_latents": 24, "n_hidden": 64},
    ),
}


def indented(options: dict[str, object]) -> str:
    return "\n".join(f"    {key}: {value}" for key, value in options.items())


def render(name: str, setting: Setting) -> str:
    size, activation = setting.size, setting.latent_activation
    network, policy, options = {
        "hybrid": (f"Hybrid, {size} qubits x {size} layers", "QuantumCnnPolicy", {"n_qubits": size, "n_layers": size}),
        "classical": (f"Classical reference, {size**2} latents", "ClassicalCnnPolicy", {"n_latents": size**2}),
        "nature": ("Nature DQN, no bottleneck", "NatureCnnPolicy", {}),
    }[setting.network]
    if options:
        options["latent_activation"] = activation
    details = [] if activation == "identity" else [f"{activation} latents"]
    details += [f"head rate {setting.head_lr:g}", f"rewards x{setting.reward_scale}"]
    return TEMPLATE.format(
        summary=f"{network}: {', '.join(details)}.",
        name=name,
        steps=STEPS,
        policy=policy,
        options=indented(options),
        **setting._asdict(),
    ).replace("policy_kwargs:\n\n", "policy_kwargs:\n")


def texts() -> dict[str, str]:
    fast = {
        name: FAST_TEMPLATE.format(name=name, summary=summary, policy=policy, options=indented(options))
        for name, (summary, policy, options) in FAST.items()
    }
    return {name: render(name, setting) for name, setting in SETTINGS.items()} | fast


if __name__ == "__main__":
    for name, text in texts().items():
        (Path(__file__).parents[1] / "hyperparams" / f"{name}.yml").write_text(text)
