"""Most studies here tune an env whose score is known in closed form, and train their trials in this process."""

import gc
import json
import multiprocessing
import random
import signal
import time
from contextlib import ExitStack
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from sb3_quantum import load_agent
from sb3_quantum.config.files import load_setting, setting_path
from sb3_quantum.report import run_table
from sb3_quantum.runs import launch, lease
from sb3_quantum.runs.interruption import Interrupted
from sb3_quantum.runs.options import RunOptions
from sb3_quantum.runs.results import find_runs
from sb3_quantum.tuning.plan import Plan
from sb3_quantum.tuning.space import Dimension, read_space
from sb3_quantum.tuning.study import Study
from sb3_quantum.tuning.worker import work
from tests.helpers import PONG, command, files_in, same_weights, train

SETTING = (
    "default: {policy: MlpPolicy, n_timesteps: 400, learning_starts: 1000, buffer_size: 9, policy_kwargs: {net_arch: []}}"
)
PEAK = 0.7


class Hill(gym.Env):
    """Each episode of 10 steps scores ``-(x - PEAK)**2``, plus its seed, plus ``rise`` for each episode before it."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)
    on_step = staticmethod(lambda: None)

    def __init__(self, x=0.0, rise=0.0, broken=False):
        self.x, self.rise, self.broken = x, rise, broken
        self.steps = self.bonus = 0

    def reset(self, *, seed=None, options=None):
        self.bonus = self.bonus if seed is None or seed > 9 else seed
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.broken:
            raise RuntimeError("the env broke")
        self.on_step()
        self.steps += 1
        ended = self.steps % 10 == 0
        score = -((self.x - PEAK) ** 2) + self.bonus + self.rise * (self.steps // 10 - 1)
        return np.zeros(1, np.float32), score * ended, ended, False, {}


@pytest.fixture
def tune(tmp_path, monkeypatch):
    """``tune(*arguments)`` runs the command on the hill, with its first worker in this process."""
    monkeypatch.setitem(gym.registry, "Hill-v0", gym.envs.registration.EnvSpec("Hill-v0", Hill))
    monkeypatch.setattr(gc, "collect", lambda: 0)  # it would take most of each tiny run's time
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dqn_idle.yml").write_text(SETTING)
    monkeypatch.setattr(launch, "run_locally", lambda tasks, *_, **__: tasks[:1] if command(*tasks[0].arguments) else [])
    return lambda *arguments, out="study": command("tune", "dqn_idle.yml", "--env", "Hill-v0", "--out", out, *arguments)


def outcome(folder):
    return [(trial.params, trial.state, trial.value) for trial in Study(folder).trials()]


def test_it_finds_the_peak_and_prunes_the_slopes(tune, tmp_path):
    assert tune("--space", "env_kwargs.x=float:-1:1", "--trials", 14, "--seeds", 2, "--steps", 200) == 0
    storage = JournalStorage(JournalFileBackend("study/optuna.log"))
    trials = optuna.load_study(study_name="sb3-quantum", storage=storage).trials
    assert len(trials) == 14 and trials[0].params == {}
    runs, complete = find_runs(["study"]), []
    for trial in trials:
        x = trial.params.get("env_kwargs.x", 0)
        height = -((x - PEAK) ** 2)
        states = [run.state for run in runs if run.config.env.kwargs.get("x", 0) == x]
        if len(complete) >= 4 and height < np.median(complete):
            assert trial.state == TrialState.PRUNED and states == ["interrupted"]
        else:
            assert trial.value == pytest.approx(height + 0.5, abs=1e-5) and states == ["finished"] * 2
            complete.append(height)
    best = load_setting(tmp_path / "study" / "best_dqn.yml", "Hill-v0")
    assert -((best.env.kwargs["x"] - PEAK) ** 2) == max(complete) > -0.01 and best.steps == 200 and len(complete) < 14


@pytest.mark.parametrize("score", ["final", "average"])
def test_the_score_is_the_reports(score, tune, tmp_path):
    assert (
        tune(
            "--space", "gamma=0.5,0.6", "--set", "env_kwargs={x: 0.7, rise: 1}", "--trials", 1, "--seeds", 1, "--score", score
        )
        == 0
    )
    assert run_table(find_runs(["study"]))["final_score"][0] == 29.5
    # Of 100 points, 2 come before the first episode's end. At step t the last 20 of t // 10 episodes count.
    curve = [np.mean(range(max(step // 10 - 20, 0), step // 10)) for step in range(12, 401, 4)]
    assert Study(tmp_path / "study").best().value == pytest.approx(curve[-1] if score == "final" else np.mean(curve))


def test_the_final_score_is_the_reports_where_the_last_rollout_overshoots(tune, tmp_path):
    sets = ["--set", "env_kwargs={x: 0.7, rise: 1}", "--set", "train_freq=50"]
    assert tune("--space", "gamma=0.5,0.6", *sets, "--steps", 60, "--trials", 1, "--seeds", 1) == 0
    assert Study(tmp_path / "study").best().value == run_table(find_runs(["study"]))["final_score"][0] == 4.5


def test_a_stopped_or_extended_study_is_the_one_that_never_stopped(tune, tmp_path, monkeypatch):
    arguments = ["--space", "env_kwargs.x=log:0.01:1", "--seeds", 1, "--steps", 40]
    assert tune(*arguments, "--trials", 12, out="whole") == 0
    for stop_after in (60, 20):  # within a run, and in a run's last step
        steps = iter(range(1, 10**6))
        with monkeypatch.context() as patch:
            stop = staticmethod(lambda: next(steps) == stop_after and signal.raise_signal(signal.SIGTERM))  # noqa: B023
            patch.setattr(Hill, "on_step", stop)
            assert tune(*arguments, "--trials", 5) == 1
        assert len(outcome(tmp_path / "study")) == 2
    assert tune(*arguments, "--trials", 5) == 0 and tune(*arguments, "--trials", 12) == 0
    assert outcome(tmp_path / "study") == outcome(tmp_path / "whole")


def test_no_point_is_trained_twice_and_a_failure_stops_no_other(tune, tmp_path, capsys):
    assert tune("--space", "env_kwargs.broken=false,true", "--space", "n_steps=int:1:2", "--seeds", 1, "--steps", 20) == 0
    trials = Study(tmp_path / "study").trials()[1:]
    ends = sorted((trial.params["env_kwargs.broken"], trial.params["n_steps"], trial.state.name) for trial in trials)
    assert ends == [("false", 1, "COMPLETE"), ("false", 2, "COMPLETE"), ("true", 1, "FAIL"), ("true", 2, "FAIL")]
    assert "the env broke" in capsys.readouterr().out
    assert tune("--space", "gamma=0.5,0.6", "--steps", 4, out="short") == 1 and "No episode ended" in capsys.readouterr().out


@pytest.mark.parametrize("clock_ahead", [0, 1_000])
def test_workers_share_no_trial_and_take_over_an_abandoned_one(clock_ahead, tune, tmp_path, monkeypatch):
    """A machine whose clock is ahead of the file server's takes every marker for an old one."""
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(lease, "time", SimpleNamespace(time=lambda: time.time() + clock_ahead, monotonic=time.monotonic))
    assert tune("--space", "gamma=0.5,0.6", "--seeds", 1, "--steps", 20, "--trials", 1) == 0
    record = tmp_path / "study" / "tune.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"trials": 3}))
    with ExitStack() as stack:
        first, second, third = (stack.enter_context(Study(record.parent).claimed()) for _ in range(3))
        assert (first.number, second.number, third) == (1, 2, None) and first.params != second.params
    with Study(record.parent).claimed() as trial:
        assert trial.number == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_trial_fails_once_two_workers_in_a_row_are_killed_in_it(tune, tmp_path, capsys):
    out = tmp_path / "study"
    base = load_setting("dqn_idle.yml", "Hill-v0", steps=40)
    Plan(tmp_path / "dqn_idle.yml", base, read_space(["gamma=0.5,0.6"]), seeds=[0], trials=2).record(out)

    def work_until(signal_number):
        Hill.on_step = staticmethod(lambda: signal.raise_signal(signal_number))
        with pytest.raises(Interrupted):
            work(out, RunOptions())

    # The worker that stops in good order cancels the first kill, so all four get the first trial.
    for signal_number, status in [(signal.SIGKILL, -9), (signal.SIGTERM, 0), (signal.SIGKILL, -9), (signal.SIGKILL, -9)]:
        worker = multiprocessing.get_context("fork").Process(target=work_until, args=[signal_number])
        worker.start()
        worker.join()
        assert worker.exitcode == status and outcome(out) == [({}, TrialState.RUNNING, None)]
    assert tune("--space", "gamma=0.5,0.6", "--trials", 2, "--seeds", 1, "--steps", 40) == 0
    assert [state for _, state, _ in outcome(out)] == [TrialState.FAIL, TrialState.COMPLETE]
    assert "killed 2 times in a row" in capsys.readouterr().out


def test_a_folder_holds_one_study(tune, tmp_path, capsys):
    arguments = ["--space", "gamma=float:0.5:1", "--trials", 1, "--seeds", 1, "--steps", 20]
    assert tune(*arguments, "--dry-run") == 0 and not (tmp_path / "study").exists()
    assert tune(*arguments) == 0
    files = files_in(tmp_path / "study")
    for extra, message in [
        (["--seeds", 2], "seeds was"),
        (["--steps", 40], "steps was"),
        (["--space", "tau=0,1"], "space was"),
    ]:
        assert tune(*arguments, *extra) == 2 and message in capsys.readouterr().err
    assert tune(*arguments, "--dry-run") == 0 and "complete" in capsys.readouterr().out
    (tmp_path / "dqn_idle.yml").write_text(SETTING.replace("size: 9", "size: 8"))
    assert tune(*arguments) == 2 and "buffer_size was 9" in capsys.readouterr().err
    assert files == files_in(tmp_path / "study") and Study(tmp_path / "study").plan.config({}).hyperparams["buffer_size"] == 9
    assert command("tune-worker", "study", "--device", "cuda:99") == 2 and "cuda:99" in capsys.readouterr().err
    for name in ("optuna.log", "tune.json"):
        (tmp_path / "study" / name).write_text("{}\n{}\n")
        assert command("tune-worker", "study") == 2 and f"{name} is damaged" in capsys.readouterr().err


def test_a_new_study_takes_over_no_earlier_runs_or_trials(tune, tmp_path, capsys):
    arguments = ["--space", "gamma=0.5,0.6", "--trials", 1, "--seeds", 1]
    train("dqn_idle.yml", "Hill-v0", tmp_path / "swept/Hill-v0/dqn_idle/seed0", steps=20)
    assert tune(*arguments, "--steps", 20) == 0
    (tmp_path / "study" / "tune.json").unlink()
    (tmp_path / "study" / "Hill-v0").rename(tmp_path / "moved")
    files = files_in(tmp_path)
    for out, found in (("swept", "Hill-v0"), ("study", "optuna.log")):
        assert tune(*arguments, "--steps", 40, out=out) == 2 and found in capsys.readouterr().err
    assert files == files_in(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--space", "gama=0.5,0.6"], "Did you mean 'gamma'"),
        (["--space", "gamma=float:0.9:1.5"], "gamma must be"),
        (["--space", "batch_size=float:16:64"], "whole number"),
        (["--space", "gamma=0.9:0.99"], "float:LOW:HIGH"),
        (["--space", "gamma=float:0.99:0.9"], "must rise"),
        (["--space", "learning_rate=log:0:1"], "above 0"),
        (["--space", "learning_rate=log:lin_1e-3:1"], "both ends"),
        (["--space", "env_kwargs.y=1,2"], "Cannot make the env"),
        (["--space", "n_timesteps=10,20"], "cannot be tuned"),
        (["--space", "gamma=0.5,0.6", "--set", "gamma=0.7"], "both"),
        (["--space", "gamma=0.5,0.6", "--trials", 10**6], "at most 1,000"),
        (["--space", "gamma=float:0:1", "--seeds", 400], "12,000 runs"),
        (["--space", "gamma=0.5,0.6", "--score", "best"], "Unknown score"),
    ],
)
def test_mistakes_start_nothing(arguments, message, tune, tmp_path, capsys):
    assert tune(*arguments) == 2 and message in capsys.readouterr().err and not (tmp_path / "study").exists()


def test_rounding_stays_in_the_range_and_moves_a_value_by_at_most_a_thousandth_of_it():
    rng = random.Random(0)
    for _ in range(500):
        kind, low = rng.choice(["float", "log"]), 10 ** rng.uniform(-9, 3)
        high = low * (1 + 10 ** rng.uniform(-3, 4))
        value = rng.choice([low, high, rng.uniform(low, high)])
        rounded = Dimension.read("key", f"{kind}:{low}:{high}").rounded(value)
        axis = np.log if kind == "log" else float
        assert low <= rounded <= high and abs(axis(rounded) - axis(value)) <= (axis(high) - axis(low)) / 1000


@pytest.mark.parametrize(
    ("setting", "env_id", "space"),
    [
        ("hybrid_fast", PONG, ["loss=mse,huber", "reward_scale=float:1:9", "policy_kwargs.n_qubits=int:2:3"]),
        ("cnn_qrdqn", PONG, ["replay_buffer_kwargs.n_steps=int:1:3", "learning_rate=log:lin_1e-6:lin_1e-5"]),
        ("ddpg", "Pendulum-v1", ["policy_kwargs.net_arch=[8],[8,8]"]),
        ("ppo", "Pendulum-v1", ["normalize=true,false", "gamma=float:0.5:1", "max_grad_norm=.inf,1"]),
        ("ppo_lstm", "CartPoleNoVel-v1", ["policy_kwargs.activation_fn=nn.ReLU,nn.Tanh"]),
    ],
)
def test_the_best_file_is_the_best_trials_experiment(setting, env_id, space, tmp_path):
    base = load_setting(setting, env_id, {"n_envs": 2}, steps=77)
    Plan(setting_path(setting), base, read_space(space), [0], 3).record(tmp_path)
    study = Study(tmp_path)
    trials = []
    for score in (-3, -1, -2):
        with study.claimed() as trial:
            study.end(trial, TrialState.COMPLETE, score)
            trials.append(study.plan.config(trial.params))
    assert load_setting(study.best_file, env_id) == trials[1] != trials[2]


def test_a_trials_run_is_the_one_that_train_makes_of_the_best_file(tmp_path):
    """With a real worker process, on a circuit. The second seed follows the first in that process."""
    arguments = ["--space", "learning_rate=log:lin_1e-3:lin_1e-1", "--trials", 2, "--seeds", 2, "--steps", 600]
    out = tmp_path / "study"
    assert command("tune", "mlp_dqn", "--env", "CartPole-v1", "--out", out, *arguments, "--jobs", 1, "--threads", 1) == 0
    best = train(out / "best_dqn.yml", "CartPole-v1", tmp_path / "again", seed=1).config
    runs = find_runs([out])
    (twin,) = (run for run in runs if run.config == best)
    assert same_weights(load_agent(twin.path), load_agent(tmp_path / "again"))
    assert len(runs) == 4 and all(run.config.hyperparams["learning_rate"].startswith("lin_") for run in runs)
