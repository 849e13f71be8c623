"""The callback by which a YAML file gets ``QuantumDQN`` from the unmodified RL Zoo, whose ``--algo dqn`` builds ``DQN``."""

from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback

from sb3_quantum import checks
from sb3_quantum.devices import fastest_device
from sb3_quantum.dqn import health
from sb3_quantum.dqn.learner import QuantumDQN
from sb3_quantum.dqn.options import OPTIONS
from sb3_quantum.envs.protocol import AtariProtocol
from sb3_quantum.envs.recipe import emulators
from sb3_quantum.zoo.folders import asked_for_device


class UseQuantumDQN(BaseCallback):
    """A callback that turns SB3's ``DQN`` into a :class:`QuantumDQN` as training starts. List it in a file for RL Zoo.

    A model that was loaded with RL Zoo's ``-i`` continues from its step count and its epsilon, and ``-n`` is then the total
    number of steps.

    :param options: those of :class:`QuantumDQN` that ``DQN`` lacks. See :class:`~sb3_quantum.dqn.options.LearnerOptions`.
    :raises ValueError: for an unknown option. When training starts, also if the model is not a ``DQN``, or has already trained
        for ``-n`` steps.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__()
        for key in options:
            if key not in OPTIONS:
                raise ValueError(f"UseQuantumDQN has no option {key!r}. {checks.suggest(key, OPTIONS)}")
        self.options = options

    def _init_callback(self) -> None:
        if not isinstance(self.model, DQN):
            raise ValueError(f"This setting is for --algo dqn, not for {type(self.model).__name__}")
        step = self.model.num_timesteps or _steps_before(self.model)
        if step >= self.model._total_timesteps:
            raise ValueError(
                f"This agent has already trained for {step} steps, and -n is the total: "
                f"{self.model._total_timesteps} leaves nothing to do. Give a larger -n."
            )

        folder = self._run_folder()
        if folder is not None and asked_for_device(folder) == "auto":
            _move(self.model, fastest_device("auto", self.model.observation_space))

        model = QuantumDQN.adopt(self.model, **self.options)
        model.continue_at(step)
        if folder is not None:
            model.health.file = folder / health.FILE_NAME
            model.health.write({"started_at": step, "emulators": emulators(self.training_env)})
        if step:
            print(f"Continuing at step {step}, with epsilon {model.exploration_rate:.3f}")

    def _on_step(self) -> bool:
        return True

    def _run_folder(self) -> Path | None:
        """Find the run's folder by its monitor file, if it has one. RL Zoo does not tell its callbacks."""
        env = self.training_env
        file = None
        if env.env_is_wrapped(AtariProtocol, 0)[0]:
            file = env.env_method("describe_game", indices=0)[0].monitor_file
        elif hasattr(env.unwrapped, "envs"):  # the envs are in this process
            writer = env.get_attr("results_writer", 0)[0]
            file = writer and writer.file_handler.name
        return Path(file).parent if file else None


def _move(model: DQN, device: th.device) -> None:
    """Move a model to ``device``. RL Zoo's ``auto`` takes any GPU, though a network without a CNN is faster on the CPU."""
    if device.type != model.device.type:
        model.device = device
        model.policy.to(device)
        optimizer = model.policy.optimizer
        optimizer.load_state_dict(optimizer.state_dict())  # moves the optimizer's state to its weights' device
        if model.replay_buffer is not None:
            model.replay_buffer.device = device


def _steps_before(model: DQN) -> int:
    """Return the steps that a loaded model has trained for. ``learn`` has already reset its ``num_timesteps`` to 0."""
    # QuantumDQN saves `steps_trained`. SB3's own DQN only counts the calls to its vectorized env.
    return vars(model).get("steps_trained", model._n_calls * model.n_envs)
