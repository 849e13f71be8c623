import errno
import gzip
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import DQN

from sb3_quantum import load_agent
from sb3_quantum.runs import checkpoint, supervisor
from sb3_quantum.runs.folder import RunFolder
from sb3_quantum.runs.interruption import Interrupted
from sb3_quantum.runs.results import find_runs
from tests.helpers import BREAKOUT, PONG, command, files_in, python, same_weights, sets, train

SMALL = {"learning_starts": 100, "batch_size": 4, "buffer_size": 300, "target_update_interval": 160, "exploration_steps": 300}
SMALL["train_freq"] = 4  # a run stops between rollouts, so this has to divide the steps at which the tests stop one
CARTPOLE = ["train", "mlp_dqn", "--env", "CartPole-v1", *sets(learning_starts=50, train_freq=2, policy_kwargs__n_layers=1)]


def outcome(folder, env_id):
    return DQN.load(folder / f"{env_id}.zip"), pd.read_csv(folder / "0.monitor.csv", skiprows=1).drop(columns="t")


def assert_same_run(first, second, env_id):
    (model, episodes), (other, other_episodes) = outcome(first, env_id), outcome(second, env_id)
    assert same_weights(model, other) and len(episodes) > 0 and episodes.equals(other_episodes)


def stop_at(*steps):
    return lambda step, total, score: step in steps and os.kill(os.getpid(), signal.SIGTERM)


def test_kill_9_even_in_a_save_changes_no_bit(tmp_path, capsys):
    arguments = ["train", "hybrid", "--env", BREAKOUT, "--steps", 1000, "--checkpoint-every", 150, *sets(**SMALL)]
    assert command(*arguments, "--out", tmp_path / "whole") == 0
    killed = tmp_path / "killed"
    with subprocess.Popen([sys.executable, "-m", "sb3_quantum", *map(str, arguments), "--out", killed]) as process:
        while not (getattr(RunFolder(killed).read(), "step", 0) >= 300 and (killed / ".checkpoint.zip.partial").exists()):
            assert process.poll() is None
            time.sleep(0.001)
        process.kill()
    assert RunFolder(killed).state() == "interrupted"
    assert command(*arguments, "--out", killed) == 0
    assert "Resuming at step" in capsys.readouterr().out
    assert_same_run(tmp_path / "whole", killed, BREAKOUT)
    assert "Atari Episode Score" in python(
        "-m", "rl_zoo3.enjoy", "--algo", "dqn", "--env", BREAKOUT, "-f", killed, "--no-render"
    )


@pytest.mark.parametrize(
    ("setting", "env_id", "changes"),
    [
        ("hybrid_fast", PONG, {"n_envs": 1, "policy_kwargs.shots": 10}),
        ("classical_fast", BREAKOUT, {"n_envs": 1, "learning_rate": 1e-3}),
    ],
)
def test_signals_extension_and_evaluation_change_no_bit(setting, env_id, changes, tmp_path):
    options = {"overrides": SMALL | changes, "steps": 1200}
    train(setting, env_id, tmp_path / "whole", **options)
    if "learning_rate" in changes:  # a constant rate, so the length does not matter
        train(setting, env_id, tmp_path / "parts", **(options | {"steps": 152}), eval_every=150)
    for step in (200, 700):
        with pytest.raises(Interrupted, match=f"step {step}"):
            train(setting, env_id, tmp_path / "parts", **options, progress=stop_at(step))
    train(setting, env_id, tmp_path / "parts", **options)
    assert_same_run(tmp_path / "whole", tmp_path / "parts", env_id)


@pytest.mark.parametrize(
    ("setting", "env_id", "changes"),
    [
        ("hybrid_fast", BREAKOUT, SMALL | {"n_envs": 2}),
        ("mlp_dqn", "CartPole-v1", {"train_freq": 20, "learning_starts": 0}),
        ("mlp_qrdqn", "CartPole-v1", {"train_freq": 20, "learning_starts": 0}),
        ("mlp_ppo", "CartPole-v1", {"n_envs": 1, "n_steps": 100, "batch_size": 100, "normalize": True}),
        ("mlp_a2c", "CartPole-v1", {"n_envs": 2, "n_steps": 10}),
    ],
)
def test_other_paths_lose_only_the_episodes_under_way(setting, env_id, changes, tmp_path, capsys):
    with pytest.raises(Interrupted):
        train(setting, env_id, tmp_path, steps=800, overrides=changes, progress=stop_at(600))
    before = (tmp_path / "0.monitor.csv").read_text()
    record = train(setting, env_id, tmp_path, steps=800, overrides=changes)
    assert "Resuming at step 600" in capsys.readouterr().out and (record.state, record.step) == ("finished", 800)
    assert (tmp_path / "0.monitor.csv").read_text().startswith(before) and record.starts[1]["versions"]["torch"]
    assert record.starts[1]["emulators"] == ("threaded" if env_id == BREAKOUT else None)
    assert load_agent(tmp_path).num_timesteps == 800


def test_ctrl_c_saves_and_a_second_process_is_refused(tmp_path, capsys):
    arguments = [*CARTPOLE, "--steps", 10**7, "--out", tmp_path]
    with subprocess.Popen([sys.executable, "-m", "sb3_quantum", *map(str, arguments)]) as process:
        try:
            while RunFolder(tmp_path).state() != "running":
                assert process.poll() is None
                time.sleep(0.05)
            assert command(*arguments) == 2 and "Another process" in capsys.readouterr().err
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and RunFolder(tmp_path).state() == "interrupted"
    assert DQN.load(tmp_path / "checkpoint.zip").num_timesteps == RunFolder(tmp_path).read().step > 0


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, monkeypatch, capsys):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert command(*CARTPOLE, "--steps", 100, "--out", tmp_path) == 0
    good = (tmp_path / "checkpoint.zip").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.pickle, "dump", full)
        assert command(*CARTPOLE, "--steps", 200, "--out", tmp_path) == 1
    assert "No space left" in capsys.readouterr().err and (tmp_path / "checkpoint.zip").read_bytes() == good
    assert not list(tmp_path.glob(".*partial")) and command(*CARTPOLE, "--steps", 200, "--out", tmp_path) == 0


def test_a_folder_holds_one_experiment(tmp_path, capsys):
    arguments = [*CARTPOLE, "--out", tmp_path]
    assert (
        command(*arguments, "--device", "cuda:99") == command(*arguments, "--set", "loss=l1") == 2
    )  # a mistake does not claim the folder
    assert command(*arguments, "--steps", "1e2") == command(*arguments, "--steps", 100) == 0
    assert "Already finished" in capsys.readouterr().out
    files = files_in(tmp_path)
    for extra, message in [
        (["--seed", 1], "seed was 0"),
        (["--set", "gamma=0.5"], "gamma was 0.99"),
        (["--steps", 50], "already at"),
    ]:
        assert command(*arguments, *extra) == 2 and message in capsys.readouterr().err
    assert files == files_in(tmp_path)
    (tmp_path / "checkpoint.zip").write_bytes(files[tmp_path / "checkpoint.zip"][:1000])
    assert command(*arguments) == 2 and "damaged" in capsys.readouterr().err
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 99}))
    assert command(*arguments) == 2 and "upgrade" in capsys.readouterr().err
    (tmp_path / "run.json").unlink()
    assert command(*arguments) == 2 and "not from `sb3-quantum train`" in capsys.readouterr().err


def test_the_best_model_outlives_a_collapse(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "REVIEW_EVERY", 100)
    monkeypatch.setattr(supervisor, "RECENT_STEPS", 0)
    best = train("mlp_dqn", "CartPole-v1", tmp_path, steps=2000, overrides={"learning_starts": 2000}).best
    episodes = outcome(tmp_path, "CartPole-v1")[1]
    means = {step: episodes["r"][episodes["step"] <= step].rolling(10).mean().iloc[-1] for step in range(300, 2001, 100)}
    assert best["score"] == pytest.approx(pd.Series(means).max()) and best["score"] > means[2000]
    assert DQN.load(tmp_path / "best_model.zip").num_timesteps == best["step"]


def test_a_folder_gives_its_latest_model_whatever_the_files_times(tmp_path):
    options = {"overrides": {"learning_starts": 1000, "train_freq": 4}}
    train("mlp_dqn", "CartPole-v1", tmp_path, steps=100, **options)
    with pytest.raises(Interrupted):
        train("mlp_dqn", "CartPole-v1", tmp_path, steps=5000, progress=stop_at(300), **options)
    for name in ("CartPole-v1.zip", "best_model.zip", "my_notes.zip"):
        (tmp_path / name).touch()
        assert load_agent(tmp_path).num_timesteps == 300
    assert load_agent(tmp_path / "CartPole-v1.zip").num_timesteps == 100


@pytest.mark.parametrize("resave", [gzip.compress, lambda text: text.replace(b"\n", b"\r\n"), bytes.rstrip])
def test_logs_as_users_keep_them_are_read_whole_and_resumed(resave, tmp_path):
    assert command(*CARTPOLE, "--steps", 200, "--out", tmp_path) == 0
    log, before = tmp_path / "0.monitor.csv", find_runs([tmp_path])[0].episodes
    content = resave(log.read_bytes())
    log.unlink()
    log.with_suffix(".csv.gz" if resave is gzip.compress else ".csv").write_bytes(content)
    assert find_runs([tmp_path])[0].episodes.equals(before)
    assert command("resume", tmp_path, "--steps", 300) == 0
    after = find_runs([tmp_path])[0].episodes
    assert after.head(len(before)).equals(before) and (after["step"][len(before) :] > 200).all() and len(after) > len(before)


def test_a_refused_resume_changes_nothing(tmp_path, capsys):
    assert command(*CARTPOLE, "--steps", 200, "--out", tmp_path) == 0
    log = tmp_path / "0.monitor.csv"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    files = files_in(tmp_path)
    assert command("resume", tmp_path, "--steps", 300) == 2 and "shorter" in capsys.readouterr().err
    assert files == files_in(tmp_path)


def test_test_episodes_survive_a_resume(tmp_path):
    for steps in (100, 200):
        assert command(*CARTPOLE, "--steps", steps, "--eval-every", 40, "--out", tmp_path) == 0
    assert np.load(tmp_path / "evaluation" / "evaluations.npz")["timesteps"].tolist() == [40, 80, 120, 160, 200]


def test_a_run_resumes_only_with_its_circuit(lab, tmp_path, capsys):
    arguments = ["train", "mlp_dqn", "--env", "CartPole-v1", "--out", "run", "--set", "policy_kwargs.circuit=lab:ansatz"]
    assert command(*arguments, "--steps", 64) == 0
    files = files_in(tmp_path / "run")
    lab.edit("circuit.cx", "circuit.swap")
    for again in (arguments, ["resume", "run"]):
        assert command(*again, "--steps", 128) == 2 and "circuit" in capsys.readouterr().err
    assert files == files_in(tmp_path / "run")
    lab.edit("circuit.swap", "circuit.cx")
    lab.edit('"theta"', '"renamed"')
    assert command(*arguments, "--steps", 128) == 0
    lab.forget()
    lab.file.unlink()
    assert command("resume", "run", "--steps", 192) == 0
    assert "cx" in load_agent("run").q_net.q_net.trunk.core.parametrized_circuit.circuit.count_ops()
