"""The valid range of each option that SB3, torch and Gymnasium do not check. ``docs/runs.md`` lists the size limits.

A ``Table`` maps the name of an option to its ``Check``. A check takes the name to show in an error and the value. It returns
the value in its proper type, or raises ``ValueError``.
"""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

from sb3_quantum import checks

Check: TypeAlias = Callable[[str, Any], Any]
Table: TypeAlias = Mapping[str, Check]

MAX_STEPS = 10**12
MAX_SEED = 2**32 - 1  # NumPy's
MAX_ENVS = 1_024
MAX_STACKED = 64  # frames stacked or skipped
MAX_NOOPS = 1_000
MAX_THREADS = 1_024
MAX_UNITS = 16_384
MAX_HIDDEN_LAYERS = 32
MAX_MLP_WEIGHTS = 100_000_000
MAX_CRITICS = 32
MAX_QUANTILES = 1_000  # the loss holds their square for each sample


def checked(options: Mapping[str, Any], table: Table, prefix: str = "") -> dict[str, Any]:
    """Check the options that a table knows.

    :param options: the options by name.
    :param table: the check of each known option.
    :param prefix: text to put before an option's name in an error.
    :return: a copy of ``options`` with the known ones in their proper types, and the others as they were.
    :raises ValueError: for a value that is out of its range.
    """
    return {key: table[key](prefix + key, value) if key in table else value for key, value in options.items()}


def integer(minimum: int, maximum: float) -> Check:
    """Return the check for an integer from ``minimum`` to ``maximum``."""
    return partial(checks.integer, minimum=minimum, maximum=maximum)


def optional(check: Check) -> Check:
    """Return a check that allows ``None``, and hands any other value to ``check``."""
    return lambda name, value: None if value is None else check(name, value)


def one_of(*known: str) -> Check:
    """Return the check for one of the ``known`` words."""
    return partial(checks.choice, known=known)


def _each(check: Check, *names: str) -> Table:
    """Return a table that gives each of ``names`` the same check."""
    return dict.fromkeys(names, check)


def _clip_bound(name: str, value: Any) -> float:
    """Check a bound for clipping: a positive number, or infinity to turn clipping off."""
    return math.inf if value == math.inf else checks.number(name, value, positive=True)


def _max_grad_norm(name: str, value: Any) -> float:
    return _clip_bound(name, math.inf if value is None else value)


def _train_freq(name: str, value: Any) -> int | list[int | str]:
    """Check a number of steps, or a number with its unit, such as ``[1, "episode"]``."""
    if isinstance(value, list) and len(value) == 2:
        return [steps(name, value[0]), checks.choice(f"unit of {name}", value[1], ("step", "episode"))]
    return steps(name, value)


def _target_entropy(name: str, value: Any) -> float | str:
    return value if value == "auto" else signed(name, value)


def learned_ent_coef(name: str, value: Any) -> float | str:
    """Check SAC's ``ent_coef``: a number, ``auto`` to learn it, or ``auto_0.1`` to learn it from that first value."""
    auto = re.fullmatch(r"auto(?:_(?P<first>.*))?", value) if isinstance(value, str) else None
    if auto is None:
        return checks.number(name, value)
    if auto["first"] is not None:
        positive(f"The first value of {name}", auto["first"])
    return value


def _betas(name: str, value: Any) -> list[float]:
    if not (isinstance(value, list | tuple) and len(value) == 2):
        raise ValueError(f"{name} must be a list of two numbers, not {value!r:.60}")
    return [fraction(name, beta) for beta in value]


def _widths(name: str, value: Any) -> list[int]:
    """Check the widths of an MLP's hidden layers."""
    if not (isinstance(value, list | tuple) and len(value) <= MAX_HIDDEN_LAYERS):
        raise ValueError(f"{name} must list the widths of at most {MAX_HIDDEN_LAYERS} layers, not {value!r:.60}")
    widths = [units(name, width) for width in value]
    n_weights = sum(n_in * n_out for n_in, n_out in pairwise(widths))
    if n_weights > MAX_MLP_WEIGHTS:
        raise ValueError(f"{name} makes {n_weights:,} weights, and can make at most {MAX_MLP_WEIGHTS:,}")
    return widths


def _net_arch(name: str, value: Any) -> Any:
    """Check one list of widths, or one list each for the actor (``pi``) and the critic (``vf`` or ``qf``)."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], Mapping):  # the form before SB3 1.8
        return [_net_arch(name, value[0])]
    if not isinstance(value, Mapping):
        return _widths(name, value)
    for part in value:
        checks.choice(f"part of {name}", part, ("pi", "vf", "qf"))
    return {part: _widths(f"{name}.{part}", widths) for part, widths in value.items()}


def mapping(name: str, value: Any) -> Any:
    """Check that ``value`` is a mapping. Its items are not checked."""
    if not isinstance(value, Mapping):
        raise ValueError(f"{name} must be a mapping of names to plain values, not {value!r:.60}")
    return value


def text(name: str, value: Any) -> str:
    """Check that ``value`` is a string."""
    if not isinstance(value, str):
        raise ValueError(f"{name} must be text, not {value!r:.60}")
    return value


def list_of(check: Check) -> Check:
    """Return the check for a list whose items each pass ``check``."""

    def check_items(name: str, value: Any) -> list[Any]:
        if not isinstance(value, list | tuple):
            raise ValueError(f"{name} must be a list, not {value!r:.60}")
        return [check(f"An item of {name}", item) for item in value]

    return check_items


def _frameskip(name: str, value: Any) -> int | list[int]:
    """Check ALE's ``frameskip``: a number of frames, or the two ends of a range."""
    frames = integer(1, MAX_STACKED)
    return list_of(frames)(name, value) if isinstance(value, list) else frames(name, value)


fraction: Check = partial(checks.number, maximum=1)
positive: Check = partial(checks.number, positive=True)
signed: Check = partial(checks.number, minimum=-1e6, maximum=1e6)
steps = integer(1, MAX_STEPS)  # a length or an interval
step = integer(0, MAX_STEPS)  # a point in a run
seed = integer(0, MAX_SEED)
units = integer(1, MAX_UNITS)  # the width of a layer

# The arguments of all algorithms. An argument has the same range in each algorithm that takes it.
HYPERPARAMS: Table = {
    "buffer_size": integer(1, 1e9),
    "gradient_steps": integer(-1, 1e6),
    "sde_sample_freq": integer(-1, MAX_STEPS),
    "learning_starts": step,
    "top_quantiles_to_drop_per_net": integer(0, MAX_QUANTILES),
    "max_grad_norm": _max_grad_norm,
    "train_freq": _train_freq,
    "target_entropy": _target_entropy,
    "noise_type": one_of("normal", "ornstein-uhlenbeck", "custom"),
    **_each(integer(1, 1e6), "batch_size", "n_steps", "stats_window_size", "n_epochs", "n_critic_updates"),
    **_each(integer(1, 1e6), "cg_max_steps", "line_search_max_iter", "n_delta", "n_top", "n_eval_episodes"),
    **_each(steps, "target_update_interval", "policy_delay", "sub_sampling_factor"),
    **_each(fraction, "gamma", "tau", "gae_lambda", "exploration_initial_eps", "exploration_final_eps"),
    **_each(fraction, "line_search_shrinking_factor"),
    **_each(positive, "rms_prop_eps", "target_kl"),
    **_each(checks.number, "exploration_fraction", "vf_coef", "target_policy_noise", "target_noise_clip"),
    **_each(checks.number, "noise_std", "cg_damping"),
    **_each(signed, "ent_coef", "alive_bonus_offset"),
    **_each(text, "replay_buffer_class", "rollout_buffer_class"),
    **_each(checks.flag, "optimize_memory_usage", "use_sde", "use_sde_at_warmup", "use_rms_prop"),
    **_each(checks.flag, "normalize_advantage", "zero_policy"),
    "rollout_buffer_kwargs": mapping,
}

# The arguments of SB3's policies, some of which ours take too. `networks.designs` checks the other arguments of ours.
POLICY: Table = {
    "net_arch": optional(_net_arch),
    "critic_arch": _widths,
    "n_critics": integer(1, MAX_CRITICS),
    "n_quantiles": integer(1, MAX_QUANTILES),
    "lstm_hidden_size": integer(1, 2_048),
    "n_lstm_layers": integer(1, 8),
    "log_std_init": partial(checks.number, minimum=-20, maximum=20),
    "clip_mean": checks.number,
    "batch_norm_momentum": fraction,
    "batch_norm_eps": positive,
    "renorm_warmup_steps": step,
    **_each(text, "activation_fn", "optimizer_class", "features_extractor_class"),
    **_each(optional(mapping), "optimizer_kwargs", "features_extractor_kwargs", "lstm_kwargs"),
    **_each(checks.flag, "ortho_init", "full_std", "use_expln", "squash_output", "share_features_extractor"),
    **_each(checks.flag, "normalize_images", "shared_lstm", "enable_critic_lstm", "batch_norm", "with_bias"),
}

# The contents of `features_extractor_kwargs`, `optimizer_kwargs` and `replay_buffer_kwargs`.
EXTRACTOR: Table = {"features_dim": units, "cnn_output_dim": units, "normalized_image": checks.flag}
OPTIMIZER: Table = {
    "betas": _betas,
    **_each(checks.number, "eps", "weight_decay", "lr_decay", "momentum_decay", "initial_accumulator_value"),
    **_each(fraction, "alpha", "rho", "momentum", "dampening"),
    **_each(checks.flag, "amsgrad", "centered", "nesterov", "maximize", "decoupled_weight_decay"),
    **_each(optional(checks.flag), "foreach", "fused"),
}
BUFFER: Table = {
    "n_steps": HYPERPARAMS["n_steps"],
    "gamma": fraction,
    "n_sampled_goal": integer(0, 1e6),
    "goal_selection_strategy": one_of("future", "final", "episode"),
    **_each(checks.flag, "handle_timeout_termination", "copy_info_dict"),
}

# The arguments of `gym.make`, of SB3's `AtariWrapper` and of `VecNormalize`.
ENV: Table = {"max_episode_steps": optional(integer(-1, MAX_STEPS))}
ATARI_ENV: Table = {
    **ENV,
    "frameskip": _frameskip,
    "repeat_action_probability": fraction,
    **_each(optional(integer(0, 2**31 - 1)), "max_num_frames_per_episode", "mode", "difficulty"),
    **_each(checks.flag, "full_action_space", "continuous"),
}
ATARI_WRAPPER: Table = {
    "noop_max": integer(0, MAX_NOOPS),
    "frame_skip": integer(1, MAX_STACKED),
    "screen_size": integer(1, 1_024),
    "action_repeat_probability": fraction,
    **_each(checks.flag, "terminal_on_life_loss", "clip_reward"),
}
NORMALIZE: Table = {
    "gamma": fraction,
    "epsilon": checks.number,
    "norm_obs_keys": optional(list_of(text)),
    **_each(_clip_bound, "clip_obs", "clip_reward"),
    **_each(checks.flag, "training", "norm_obs", "norm_reward"),
}
