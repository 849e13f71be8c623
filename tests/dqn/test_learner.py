import json
import math

import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Dict
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_quantum import FrameReplayBuffer, QuantumCnnPolicy, QuantumDQN, devices, make_env, set_backend
from sb3_quantum.dqn import health
from sb3_quantum.finite import NonFiniteError
from sb3_quantum.networks.layout import channels_last
from tests.dqn.helpers import SMALL, small
from tests.helpers import BREAKOUT, PONG, same_weights, static_env


def test_defaults_are_the_thesiss():
    model = QuantumDQN(QuantumCnnPolicy, static_env())
    expected = {"learning_rate": 2.5e-4, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 20_000, "gamma": 0.99}
    expected |= {"target_update_interval": 8_000, "max_grad_norm": math.inf, "loss": "mse", "n_steps": 1, "tau": 1}
    assert {key: getattr(model, key) for key in expected} == expected and model.train_freq.frequency == 4
    assert model.policy.optimizer.defaults["eps"] == 1e-7 and isinstance(model.replay_buffer, FrameReplayBuffer)
    for step, epsilon in [(0, 1), (20_000, 1), (145_000, 0.505), (270_000, 0.01), (10**7, 0.01)]:
        model.continue_at(step)
        assert model.exploration_rate == pytest.approx(epsilon)


def test_with_sb3s_options_an_update_is_sb3s():
    ours = QuantumDQN("MlpPolicy", "CartPole-v1", loss="huber", max_grad_norm=10, learning_rate=1e-4, seed=0).learn(100)
    stock = DQN("MlpPolicy", "CartPole-v1", seed=0)
    stock.replay_buffer = ours.replay_buffer
    stock.set_logger(Logger(None, []))
    for model in (ours, stock):
        np.random.seed(0)
        model.train(5, 32)
    th.testing.assert_close(ours.q_net.state_dict(), stock.q_net.state_dict())


def test_new_target_weights_or_noise_empty_the_cache():
    model = small().learn(40)
    assert (model.sampler.cache().serials >= 0).any()
    model.set_parameters(small(seed=1).get_parameters())
    assert (model.sampler.cache().serials < 0).all()
    set_backend(model.learn(40), noise={"readout": 0.1})
    assert (model.sampler.cache().serials < 0).all()
    set_backend(model, shots=5)
    assert model.sampler.cache() is None


@pytest.mark.parametrize("n_envs", [1, 2, 3, 16])
def test_n_envs_changes_no_schedule(n_envs, monkeypatch):
    env, copies = make_vec_env("CartPole-v1", n_envs), []
    model = QuantumDQN("MlpPolicy", env, learning_starts=96, target_update_interval=100, exploration_steps=768, batch_size=2)
    monkeypatch.setattr(model.sampler, "target_changed", lambda: copies.append(model.num_timesteps))
    model.learn(480)
    assert model._n_updates == 96 and model.exploration_rate == pytest.approx(0.505)
    assert copies == [-(-step // n_envs) * n_envs for step in (100, 200, 300, 400)]


def test_each_env_flips_its_own_coin():
    options = {"learning_starts": 0, "gradient_steps": 0, "exploration_initial_eps": 0.5, "exploration_final_eps": 0.5}
    model = QuantumDQN("MlpPolicy", make_vec_env("CartPole-v1", 100), seed=0, **options).learn(2_000)
    observations, actions = model.replay_buffer.observations[:20], model.replay_buffer.actions[:20, :, 0]
    greedy = model.predict(observations.reshape(-1, 4), deterministic=True)[0].reshape(20, 100)
    in_training, in_predict = actions != greedy, model.predict(observations.reshape(-1, 4))[0].reshape(20, 100) != greedy
    for other in (in_training, in_predict):
        assert other.mean() == pytest.approx(0.25, abs=0.04)
        assert other.mean(axis=1).min() > 0.08 and other.mean(axis=1).max() < 0.42  # one coin for all would give 0 or 0.5


@pytest.mark.parametrize("options", [{}, {"policy_kwargs": {"shots": 10}}, {"replay_buffer_class": ReplayBuffer}])
def test_evaluation_does_not_change_training(options):
    evaluation = EvalCallback(static_env(), eval_freq=10, deterministic=False, verbose=0)
    assert same_weights(
        small(exploration_steps=20, **options).learn(80), small(exploration_steps=20, **options).learn(80, evaluation)
    )


def test_zips_open_both_ways(tmp_path):
    model = small(loss="Huber", exploration_steps="1e3", double_q=True, priority_exponent=0.5, n_steps=2).learn(60)
    model.save(tmp_path / "ours")
    with pytest.warns(UserWarning, match="is ignored"):  # SB3 says so of any stored n-step model, also of its own
        in_stock = DQN.load(tmp_path / "ours", static_env())
    assert same_weights(in_stock, model) and in_stock.replay_buffer.n_steps == 2
    loaded = QuantumDQN.load(tmp_path / "ours", static_env())
    assert (loaded.loss, loaded.exploration_steps, loaded.double_q, loaded.priority_exponent) == ("huber", 1000, True, 0.5)
    assert loaded.replay_buffer.n_steps == 2 and QuantumDQN.load(tmp_path / "ours", n_steps=1).replay_buffer.n_steps == 1
    loaded.learn(40, reset_num_timesteps=False)
    assert loaded._n_updates == model._n_updates + 2  # after 32 steps that refill the buffer

    DQN("MlpPolicy", "CartPole-v1", exploration_fraction=0.3).save(tmp_path / "stock")
    stock = QuantumDQN.load(tmp_path / "stock.zip")
    assert (stock.loss, stock.exploration_steps) == ("huber", None)
    with pytest.raises(ValueError, match="upgrade sb3-quantum"):
        QuantumDQN.load(tmp_path / "ours", format_version=99)


def test_divergence_stops_the_run_and_spares_the_saved_model(tmp_path):
    model = small().learn(40)
    model.save(tmp_path / "model")
    good = (tmp_path / "model.zip").read_bytes()
    model.replay_buffer.rewards[:] = math.inf
    with pytest.raises(NonFiniteError, match="loss is not finite"):
        model.learn(4, reset_num_timesteps=False)
    assert same_weights(model, QuantumDQN.load(tmp_path / "model", device="cpu"))
    model.q_net.q_net.head.bias.data[:] = math.nan
    with pytest.raises(NonFiniteError, match="not saved"):
        model.save(tmp_path / "model")
    assert (tmp_path / "model.zip").read_bytes() == good


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "l1"},
        {"max_grad_norm": 0},
        {"exploration_fraction": 0.1},
        {"gamma": 1.5},
        {"double_q": "false"},
        {"optimize_memory_usage": True},
        {"n_steps": 3, "replay_buffer_class": type("Own", (ReplayBuffer,), {})},
        {"priority_exponent": 0.5, "replay_buffer_class": ReplayBuffer},
        {"return_floor": True, "replay_buffer_class": ReplayBuffer},
        {"round_returns": "yes"},
    ],
)
def test_options_that_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        small(**options)


def test_returns_that_cannot_be_worked_out_are_refused():
    with pytest.raises(ValueError, match="round_returns needs an env"):
        small(round_returns=True).learn(4)
    with pytest.raises(ValueError, match="norm_reward"):
        QuantumDQN(QuantumCnnPolicy, VecNormalize(static_env(), norm_obs=False), buffer_size=50, return_floor=True).learn(4)


STICKY_GAMES = {
    "protocol": lambda: make_env(PONG, sticky_actions=0.25),
    "threaded": lambda: make_env(PONG, 2, sticky_actions=0.25),
    "SB3's wrapper": lambda: VecFrameStack(make_atari_env(PONG, wrapper_kwargs={"action_repeat_probability": 0.25}), 4),
    "the game's own": lambda: VecFrameStack(make_atari_env("ALE/Pong-v5"), 4),
}


@pytest.mark.parametrize("kind", STICKY_GAMES)
def test_the_floor_is_refused_with_sticky_actions(kind):
    with pytest.raises(ValueError, match="return_floor cannot go with sticky actions"):
        QuantumDQN(QuantumCnnPolicy, STICKY_GAMES[kind](), buffer_size=50, return_floor=True).learn(4)


def test_the_floor_is_refused_with_shots_however_they_come():
    model = QuantumDQN(QuantumCnnPolicy, make_env(PONG, noop_max=30), buffer_size=50, return_floor=True).learn(4)
    set_backend(model, shots=5)
    late = small(return_floor=True)
    attempts = [
        lambda: model.learn(4),
        lambda: small(return_floor=True, policy_kwargs={"shots": 5}).learn(4),
        lambda: late.learn(40, callback=lambda *_: set_backend(late, shots=5) or True),
    ]
    for attempt in attempts:
        with pytest.raises(ValueError, match="return_floor cannot go with shots"):
            attempt()


def test_an_atari_id_means_the_protocol():
    model = QuantumDQN(QuantumCnnPolicy, BREAKOUT, buffer_size=50)
    assert model.observation_space.shape == (4, 84, 84) and model.action_space.n == 3
    with pytest.raises(ValueError, match="Use BreakoutNoFrameskip-v4"):
        QuantumDQN(QuantumCnnPolicy, "ALE/Breakout-v5")


def test_auto_takes_a_gpu_only_for_images(monkeypatch, tmp_path):
    images, vectors = static_env().observation_space, make_vec_env("CartPole-v1").observation_space
    monkeypatch.setattr(devices, "get_device", lambda name: th.device("meta" if name == "auto" else name))
    for space, expected in [(images, "meta"), (Dict(a=images, b=vectors), "meta"), (vectors, "cpu"), (Dict(b=vectors), "cpu")]:
        assert devices.fastest_device("auto", space).type == expected
    assert devices.fastest_device("cuda:1", vectors) == th.device("cuda:1")
    monkeypatch.setattr("stable_baselines3.common.base_class.get_device", devices.get_device)
    QuantumDQN("QuantumMlpPolicy", "CartPole-v1").save(tmp_path / "model")
    assert next(QuantumDQN.load(tmp_path / "model").policy.parameters()).is_cpu


def test_the_run_records_its_path_and_precision(tmp_path, monkeypatch):
    monkeypatch.setattr(health, "CHECK_EVERY", 20)
    monkeypatch.setattr(health, "RECORD_EVERY", 20)
    model = small()
    model.health.file = tmp_path / "health.jsonl"
    path = json.loads(model.learn(20).health.file.read_text())["compute_path"]
    assert path.items() >= {"device": "cpu", "updates": "eager", "convolutions": "float32", "products": "float32"}.items()
    assert devices.precision(th.device("cuda"))["convolutions"] == "tf32"
    with th.backends.cudnn.flags(allow_tf32=False):
        assert devices.precision(th.device("cuda"))["convolutions"] == "float32"


@pytest.mark.parametrize("fault", ["dead", "runaway", None])
def test_faults_are_reported_at_once(fault, tmp_path, monkeypatch, recwarn):
    monkeypatch.setattr(health, "CHECK_EVERY", 20)
    model = small()
    model.health.file = tmp_path / "health.jsonl"
    if fault == "dead":
        model.q_net.features_extractor.convs[-2].bias.data[:] = -100
    if fault == "runaway":
        model.q_net.q_net.trunk.latent.bias.data[3] = 27
    model.learn(60)
    reports = [str(warning.message) for warning in recwarn if warning.category is health.HealthWarning]
    assert [report.startswith("At step 20,") for report in reports] == [True] * bool(fault)
    assert model.health.faults == [fault] * bool(fault) and model.health.file.exists() == bool(fault)
    assert {
        "health/live_units",
        "health/q_spread",
        "health/latent_max",
        "health/circuit_grad_norm",
    } <= model.logger.name_to_value.keys()


@pytest.mark.parametrize("calls_super", [False, True])
def test_a_subclass_with_its_own_train_is_asked_for_every_update(calls_super):
    class Own(QuantumDQN):
        asked = 0

        def train(self, gradient_steps, batch_size=100):
            self.asked += gradient_steps
            if calls_super:
                super().train(gradient_steps, batch_size)

    model = Own(QuantumCnnPolicy, static_env(8), **SMALL).learn(64)
    assert model.asked == (64 - 32) // 4
    assert model._n_updates == (model.asked if calls_super else 0)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_training_mode_reaches_modules_that_keep_it_in_their_own_way():
    policy = small().policy
    policy.q_net.extra = th.jit.script(th.nn.Dropout(0.5))
    policy.set_training_mode(False)
    assert policy.q_net.extra(th.ones(100)).all()

    policy.q_net.extra = th.nn.BatchNorm1d(1).eval()
    policy.q_net.extra.train = lambda mode: None  # a common way to freeze a module
    policy.set_training_mode(True)
    assert policy.q_net.training and not policy.q_net.extra.training


def test_frames_on_the_host_are_stacked_whatever_torchs_default_device():
    frames = th.randint(256, (2, 4, 6, 6), dtype=th.uint8)
    with th.device("meta"):
        stacked = channels_last(frames)
    assert th.equal(stacked, frames)
