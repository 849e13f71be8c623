"""The callback that keeps a run's folder: the episode log, the best model, checkpoints, and a clean stop."""

import json
import signal
import threading
import time
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_quantum.dqn.learner import QuantumDQN
from sb3_quantum.runs import checkpoint
from sb3_quantum.runs.episodes import read_episodes
from sb3_quantum.runs.folder import RunFolder

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]  # USR2: Slurm
REVIEW_EVERY = 1_000
RECENT_STEPS, RECENT_EPISODES = 20_000, 10

Progress = Callable[[int, int, float | None], None]  # the step, the total, the recent score


class Interrupted(Exception):
    """A signal stopped the run, after a checkpoint was saved."""

    def __init__(self, signal_number: int, where: str) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name} {where}. The same command resumes.")
        self.signal_number = signal_number


@contextmanager
def catching_signals() -> Iterator[list[int]]:
    """Collect the signals that ask for a stop, for the caller to act on when it is safe."""
    caught: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in STOP_SIGNALS if in_main}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Supervisor(BaseCallback):
    """It acts between rollouts, when the model's state is whole. Put it after the setting's own callbacks."""

    def __init__(self, folder: RunFolder, record: dict[str, Any], checkpoint_every: int, progress: Progress | None) -> None:
        super().__init__()
        self.folder, self.record, self.checkpoint_every, self.progress = folder, record, checkpoint_every, progress
        self.signals: list[int] = []
        self.started, self.start_time = False, time.time()

    def _on_training_start(self) -> None:
        resuming, earlier = self.folder.checkpoint.exists(), self.folder.read()
        logs = checkpoint.restore(self.model, self.folder.checkpoint) if resuming else {}
        self.folder.update(**self.record, state="running", step=self.model.num_timesteps, error=None)
        self.started = True
        self.folder.rewind_logs(logs)
        if resuming:
            print(f"Resuming at step {self.model.num_timesteps}", flush=True)
        else:
            self.folder.episodes.write_text(
                f"#{json.dumps({'t_start': self.start_time, 'env_id': self.record['env']})}\nr,l,t,step\n"
            )
        if isinstance(self.model, QuantumDQN):
            self.model.health.file = self.folder.health
        episodes = read_episodes(self.folder.path)
        self.ends, self.scores = episodes["step"].tolist(), episodes["score"].tolist()
        self.best, self.last_step = earlier.get("best"), self.model.num_timesteps
        self.start_time -= earlier.get("seconds", 0)
        self._show_progress()

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            if episode := info.get("episode"):
                with self.folder.episodes.open("a") as file:
                    file.write(f"{episode['r']},{episode['l']},{time.time() - self.start_time:.3f},{self.num_timesteps}\n")
                self.ends.append(self.num_timesteps)
                self.scores.append(float(episode["r"]))
        return True

    def _on_rollout_start(self) -> None:
        before, step = self.last_step, self.model.num_timesteps
        self.last_step = step
        if step // REVIEW_EVERY > before // REVIEW_EVERY:
            self._keep_if_best()
        if step // 100 > before // 100:
            self._show_progress()
        stop = self.signals[0] if self.signals else None
        if stop or step // self.checkpoint_every > before // self.checkpoint_every:
            self._save_checkpoint()
        if stop:
            raise Interrupted(stop, f"after a checkpoint at step {step}")

    def _on_training_end(self) -> None:
        self._keep_if_best(final=True)
        self._save_checkpoint()
        self._show_progress()

    def recent_score(self) -> float | None:
        """The mean over the episodes of the last 20,000 steps, and at least the last 10."""
        first = min(bisect(self.ends, self.model.num_timesteps - RECENT_STEPS), max(len(self.ends) - RECENT_EPISODES, 0))
        return float(np.mean(self.scores[first:])) if self.scores else None

    def _keep_if_best(self, *, final: bool = False) -> None:
        score = self.recent_score()
        enough = len(self.scores) >= RECENT_EPISODES or final
        if score is not None and enough and (self.best is None or score > self.best["score"]):
            checkpoint.save_model(self.model, self.folder.best_model)
            self.best = {"score": score, "step": self.model.num_timesteps}
            self.folder.update(best=self.best)

    def _save_checkpoint(self) -> None:
        checkpoint.save(self.model, self.folder.checkpoint, self.folder.log_sizes())
        self.folder.update(step=self.model.num_timesteps, seconds=round(time.time() - self.start_time, 1))

    def _show_progress(self) -> None:
        if self.progress is not None:
            self.progress(self.model.num_timesteps, self.record["steps"], self.recent_score())
