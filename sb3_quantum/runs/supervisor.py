"""The callback that maintains a run's folder: the episode log, the best model and the checkpoints. It also stops the run."""

import json
import time
from bisect import bisect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_quantum import storage
from sb3_quantum.devices import precision
from sb3_quantum.dqn.learner import QuantumDQN
from sb3_quantum.runs import checkpoint
from sb3_quantum.runs.episodes import read_episodes
from sb3_quantum.runs.folder import RunFolder, RunRecord, Start
from sb3_quantum.runs.interruption import Interrupted
from sb3_quantum.runs.models import save_model
from sb3_quantum.zoo.folders import write_zoo_config, zoo_name

REVIEW_EVERY = 1_000  # steps between checks for a new best model
PROGRESS_EVERY = 100  # steps between reports of progress
RECENT_STEPS = 20_000
RECENT_EPISODES = 10

Progress = Callable[[int, int, float | None], None]  # takes the step, the run's length and the recent score


class Supervisor(BaseCallback):
    """Log a run's episodes, and save it between rollouts, when the model's state is complete.

    Put it after the setting's own callbacks. It does not change the folder before training starts.

    :param folder: the run's folder, whose lease this process holds. If it has a checkpoint, the model is restored from that.
    :param record: the record to write once training starts. The last of its ``starts`` is this one.
    :param checkpoint_every: the steps between checkpoints.
    :param progress: a function to call every ``PROGRESS_EVERY`` steps, if any.
    :param signals: the list from ``catching_signals``. Once it holds a signal, the run saves and raises ``Interrupted``.
    """

    def __init__(
        self, folder: RunFolder, record: RunRecord, checkpoint_every: int, progress: Progress | None, signals: list[int]
    ) -> None:
        super().__init__()
        self.folder = folder
        self.record = record
        self.checkpoint_every = checkpoint_every
        self.progress = progress
        self.signals = signals
        self.started = False
        self.start_time = time.time() - record.seconds  # as if the run had never stopped

    def update(self, **fields: Any) -> None:
        """Change fields of the run's record, on disk too."""
        self.record = replace(self.record, **fields)
        self.folder.write(self.record)

    def _on_training_start(self) -> None:
        config = self.record.config
        is_resuming = self.folder.checkpoint.exists()
        if is_resuming:
            log_sizes = checkpoint.restore(self.model, config, self.folder.checkpoint)
            self.folder.rewind_logs(self.model.num_timesteps, log_sizes)
            print(f"Resuming at step {self.model.num_timesteps}", flush=True)

        # Nothing can refuse the run any more, so the folder is now written to.
        self.update(state="running", step=self.model.num_timesteps, starts=self._starts(), error=None)
        self.started = True
        if not is_resuming:
            header = json.dumps({"t_start": self.start_time, "env_id": config.env.id})
            storage.write_log(self.folder.episodes, [f"#{header}\n", "r,l,t,step\n"])
            storage.write_log(self.folder.health, [])
        write_zoo_config(self.folder.path / zoo_name(config.env.id), config)
        if isinstance(self.model, QuantumDQN):
            self.model.health.file = self.folder.health

        episodes = read_episodes(self.folder.path)
        self.episode_ends: list[int] = episodes["step"].tolist()
        self.scores: list[float] = episodes["score"].tolist()
        self.last_step = self.model.num_timesteps
        self._show_progress()

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            if episode := info.get("episode"):  # SB3's Monitor adds this key when an episode ends
                self.folder.lease.require_not_lost()
                with self.folder.episodes.open("a") as file:
                    file.write(f"{episode['r']},{episode['l']},{time.time() - self.start_time:.3f},{self.num_timesteps}\n")
                self.episode_ends.append(self.num_timesteps)
                self.scores.append(float(episode["r"]))
        return True

    def _on_rollout_start(self) -> None:
        previous_step = self.last_step
        step = self.model.num_timesteps
        self.last_step = step

        def is_due(interval: int) -> bool:
            """Whether the last rollout has passed a multiple of ``interval``."""
            return step // interval > previous_step // interval

        if is_due(REVIEW_EVERY):
            self._keep_if_best()
        if is_due(PROGRESS_EVERY):
            self._show_progress()
        stop_signal = self.signals[0] if self.signals else None  # read once: one that arrives later waits for the next rollout
        if stop_signal or is_due(self.checkpoint_every):
            self._save_checkpoint()
        if stop_signal:
            raise Interrupted(stop_signal, f"after a checkpoint at step {step}")

    def _on_training_end(self) -> None:
        self._keep_if_best(final=True)
        self._save_checkpoint()
        self._show_progress()

    def recent_score(self) -> float | None:
        """Return the mean score of the last ``RECENT_STEPS`` steps or ``RECENT_EPISODES`` episodes, whichever is more."""
        if not self.scores:
            return None
        first_by_steps = bisect(self.episode_ends, self.model.num_timesteps - RECENT_STEPS)
        first_by_count = max(len(self.scores) - RECENT_EPISODES, 0)
        return float(np.mean(self.scores[min(first_by_steps, first_by_count) :]))

    def _keep_if_best(self, *, final: bool = False) -> None:
        """Save the model if its recent score is the best so far. Only the ``final`` call judges by few episodes."""
        score = self.recent_score()
        enough = len(self.scores) >= RECENT_EPISODES or final
        best = self.record.best
        if score is not None and enough and (best is None or score > best["score"]):
            self.folder.lease.require_not_lost()
            save_model(self.model, self.folder.best_model)
            self.update(best={"score": score, "step": self.model.num_timesteps})

    def _save_checkpoint(self) -> None:
        self.folder.lease.require_not_lost()
        checkpoint.save(self.model, self.record.config, self.folder.checkpoint, self.folder.log_sizes())
        self.update(step=self.model.num_timesteps, starts=self._starts(), seconds=round(time.time() - self.start_time, 1))

    def _starts(self) -> list[Start]:
        """Return the record's starts, with the model's present compute path in the last. A fast path can be dropped later."""
        *earlier, current = self.record.starts
        path = self.model.compute_path() if isinstance(self.model, QuantumDQN) else precision(self.model.device)
        return [*earlier, {**current, "compute_path": path}]

    def _show_progress(self) -> None:
        if self.progress is not None:
            self.progress(self.model.num_timesteps, self.record.config.steps, self.recent_score())
