import signal
import sys
from collections import Counter
from inspect import signature
from pathlib import Path

import pytest

from sb3_quantum import load_agent
from sb3_quantum.cli import training
from sb3_quantum.config.files import setting_path
from sb3_quantum.runs import launch
from sb3_quantum.runs.interruption import Interrupted
from sb3_quantum.runs.options import RunOptions
from sb3_quantum.runs.results import find_runs
from sb3_quantum.runs.sweep import plan_jobs
from sb3_quantum.runs.task import Task
from tests.helpers import BREAKOUT, PONG, command


def test_one_failure_stops_no_other_and_finished_runs_are_skipped(tmp_path, capsys):
    arguments = ["sweep", "mlp_dqn", "--env", "CartPole-v1", "--steps", 600, "--out", tmp_path / "a b;c", "--seeds", "7,"]
    assert command(*arguments, "--grid", "policy_kwargs.head_lr=1e30,1e-1") == 1
    runs = {run.config.policy_kwargs["head_lr"]: run for run in find_runs([tmp_path])}
    assert [(runs[rate].state, runs[rate].seed) for rate in (1e30, 0.1)] == [("failed", 7), ("finished", 7)]
    assert "not finite" in capsys.readouterr().out
    assert command(*arguments, "--grid", "policy_kwargs.head_lr=0.1") == 0
    assert "0 to train" in capsys.readouterr().out


def test_sweep_takes_every_option_of_train():
    assert set(signature(training.train).parameters) - set(signature(training.sweep).parameters) == {"setting"}


def test_a_planned_run_is_not_changed_by_a_later_edit_of_its_file(tmp_path):
    file = tmp_path / "mine.yml"
    file.write_text(setting_path("mlp_dqn").read_text())
    (job,) = plan_jobs(tmp_path, [file], ["CartPole-v1"], [4], steps=64)
    job.record_as_planned()
    file.write_text(file.read_text().replace("gamma: 0.99", "gamma: 0.5"))
    assert command(*job.task().command(RunOptions(eval_every=32, tensorboard=True), 1)[3:]) == 0
    assert load_agent(job.folder.path).gamma == 0.99 and job.folder.read().config.seed == 4
    assert {"evaluation", "tensorboard"} <= {path.name for path in job.folder.path.iterdir()}


def test_presets():
    counts = Counter((job.config.env.id, job.config.setting) for job in plan_jobs(Path(), preset="thesis"))
    assert [counts[BREAKOUT, name] for name in ("hybrid", "hybrid_2a", "hybrid_2f", "nature")] == [5, 3, 3, 5]
    assert {name: n for (env, name), n in counts.items() if env == PONG} == {"hybrid": 5, "classical": 11, "nature": 5}
    assert counts.total() == 68 + 21
    assert len({job.folder.path for job in plan_jobs(Path(), preset="controls")}) == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--grid", "gama=1,2"], "Did you mean 'gamma'"),
        (["--grid", "gamma=0.9,0.9"], "share the folder"),
        (["--grid", "gamma=0.9", "--set", "gamma=0.8"], "both"),
        (["--seeds", "five"], "--seeds"),
        (["--seeds", "1,5-3"], "backwards"),
        (["--seeds", 10**9], "at most 10,000"),
        ([f"--grid={key}={','.join(map(str, range(1, 31)))}" for key in ("n_steps", "n_envs", "batch_size")], "27,000 runs"),
        (["--set", "policy_kwargs.head_lr=-1"], "head_lr"),
        (["--set", "return_floor=true", "--grid", "sticky_actions=0,0.25"], "return_floor cannot go with sticky actions"),
        (["--set", "return_floor=true", "--set", "policy_kwargs.shots=10"], "return_floor cannot go with shots"),
        (["--set", "loss=hubert"], "Did you mean 'huber'"),
        (["--set", "policy_kwargs.entangler=cy"], "Unknown entangler"),
        (["--set", "env_kwargs.mod=1"], "Cannot make the env"),
        (["--set", "normalize.gamma=0.5"], "normalize.gamma would be ignored"),
        (["--minutes", 5], "without --slurm"),
        (["--preset", "theses"], "Did you mean 'thesis'"),
    ],
)
def test_mistakes_start_nothing(arguments, message, tmp_path, capsys):
    assert command("sweep", "hybrid", "--env", PONG, "--steps", 8, "--out", tmp_path, *arguments) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("setting", "transitions", "bytes_each"),
    [("dqn", 100_000, 2 * 4 * 84 * 84), ("qrdqn", 1_000_000, 2 * 4 * 84 * 84), ("cnn_qrdqn", 100_000, 84 * 84), ("ppo", 0, 0)],
)
def test_a_job_asks_for_the_memory_of_its_replay_buffer(setting, transitions, bytes_each):
    """Zoo's files store two whole stacks for each transition, and that for QR-DQN leaves their number to SB3."""
    (job,) = plan_jobs(Path("nowhere"), [setting], [PONG])
    assert 1e9 < job.task().memory - transitions * bytes_each < 5e9


def test_workers_fit_cores_memory_and_gpus(monkeypatch):
    (job,) = plan_jobs(Path(), ["hybrid"], [PONG])
    monkeypatch.setattr(launch, "cores", lambda: 16)
    for memory, gpus, workers in [(10**12, 0, 16), (10**12, 2, 8), (10**10, 0, 3), (10**8, 0, 1)]:
        monkeypatch.setattr(launch.checks, "available_memory", lambda memory=memory: memory)
        monkeypatch.setattr(launch.th.cuda, "device_count", lambda gpus=gpus: gpus)
        assert launch.capacity(job.task().memory, RunOptions()) == workers


@pytest.mark.parametrize(("status", "message"), [(143, "with every run saved"), (1, "before every run could save")])
def test_a_stopped_sweep_says_whether_its_runs_saved(status, message, tmp_path, monkeypatch):
    script = f"import signal, sys; signal.signal(15, lambda *_: sys.exit({status})); print('up', flush=True); signal.pause()"
    monkeypatch.setattr(Task, "command", lambda *_: [sys.executable, "-c", script])

    def ctrl_c_once_up(ended):
        if "up" in (tmp_path / "train.log").read_text():
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted, match=message):
        launch.run_locally([Task([], tmp_path, 1)], RunOptions(), at_once=1, on_poll=ctrl_c_once_up)


def test_a_run_with_an_unsound_floor_leaves_no_folder(tmp_path, capsys):
    options = ["--set", "sticky_actions=0.25", "--set", "return_floor=true", "--eval-every", 100, "--tensorboard"]
    assert command("train", "hybrid", "--env", PONG, "--steps", 8, "--out", tmp_path / "run", *options) == 2
    assert "take luck for skill" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_planned_run_keeps_its_circuit_when_the_module_is_edited(lab, tmp_path):
    (job,) = plan_jobs(tmp_path, ["mlp_dqn"], ["CartPole-v1"], overrides={"policy_kwargs.circuit": "lab:ansatz"}, steps=8)
    job.record_as_planned()
    lab.edit("circuit.cx", "circuit.swap")
    assert command(*job.task().arguments) == 0
    assert "cx" in load_agent(job.folder.path).q_net.q_net.trunk.core.parametrized_circuit.circuit.count_ops()
