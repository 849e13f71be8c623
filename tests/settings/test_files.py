import math
import runpy

import pytest
import yaml

from sb3_quantum import QuantumDQN, make_env
from sb3_quantum.settings import thesis
from sb3_quantum.settings.experiment import Experiment
from sb3_quantum.settings.files import load_setting, nested_options, parse_assignments, shipped_settings
from tests.helpers import BREAKOUT, PONG, ROOT

# From the thesis's tables: parameters, head rate, reward scale.
EXPECTED = {
    "hybrid": (128_251, 2.5e-4, 1),
    "hybrid_1": (128_251, 2.5e-4, 1),
    "hybrid_2a": (128_251, 2.5e-3, 1),
    "hybrid_2b": (128_251, 2.5e-3, 10),
    "hybrid_2c": (128_251, 2.5e-2, 10),
    "hybrid_2d": (128_251, 2.5e-2, 100),
    "hybrid_2e": (128_251, 2.5e-1, 10),
    "hybrid_2f": (128_251, 2.5e-1, 100),
    "hybrid_3a": (191_063, 2.5e-4, 1),
    "hybrid_3b": (191_063, 2.5e-2, 10),
    "hybrid_3c": (191_063, 2.5e-1, 100),
    "classical": (138_419, 2.5e-4, 1),
    "classical_1a": (138_419, 2.5e-2, 10),
    "classical_1b": (138_419, 2.5e-1, 100),
    "classical_2": (211_399, 2.5e-4, 1),
    "nature": (1_685_667, 2.5e-4, 1),
}
OTHERS = [
    (name, "QbertNoFrameskip-v4" if section == "atari" else section)
    for name, path in shipped_settings().items()
    for section in yaml.safe_load(path.read_text())
    if name not in EXPECTED
]


def test_the_files_are_what_their_source_writes():
    for name, text in runpy.run_path(ROOT / "scripts" / "write_settings.py")["texts"]().items():
        assert shipped_settings()[name].read_text() == text
    assert thesis.SETTINGS.keys() == EXPECTED.keys()


@pytest.mark.parametrize("name", EXPECTED)
def test_zoo_builds_the_thesiss_experiment(name):
    hyperparams = yaml.safe_load(shipped_settings()[name].read_text())["atari"]  # as Zoo reads it
    assert hyperparams == load_setting(name, PONG) == load_setting(name, BREAKOUT) and hyperparams["n_timesteps"] == 2_500_000
    experiment = Experiment(hyperparams, BREAKOUT, 0, eval_freq=-1)
    model = experiment.build().learn(4, experiment.callbacks)
    size = sum(parameter.numel() for parameter in model.q_net.parameters())
    assert (size, model.policy.design.head_lr, model.env.get_attr("rules")[0].reward_scale) == EXPECTED[name]
    assert getattr(model.q_net.q_net.trunk.activation, "name", "identity") == ("pi_tanh" if name == "hybrid_1" else "identity")
    defaults = QuantumDQN("MlpPolicy", "CartPole-v1")
    for key in (
        *("loss", "exploration_steps", "exploration_initial_eps", "exploration_final_eps", "gamma", "batch_size", "n_steps"),
        *("buffer_size", "learning_starts", "train_freq", "gradient_steps", "target_update_interval", "n_envs", "double_q"),
    ):
        assert getattr(model, key) == getattr(defaults, key)
    assert (type(model), model.max_grad_norm, model.lr_schedule(0.5)) == (QuantumDQN, math.inf, 2.5e-4)


def test_make_env_is_the_env_of_the_files():
    ours, zoos = (
        make_env(BREAKOUT, seed=3),
        Experiment(load_setting("hybrid", BREAKOUT), BREAKOUT, 3, eval_freq=-1).build().env,
    )
    assert (ours.reset() == zoos.reset()).all()
    for action in [1, 2, 0] * 20:
        assert (ours.step([action])[0] == zoos.step([action])[0]).all()


@pytest.mark.parametrize(("name", "env_id"), OTHERS)
def test_every_other_setting_trains(name, env_id):
    hyperparams = load_setting(name, env_id)
    assert hyperparams in yaml.safe_load(shipped_settings()[name].read_text()).values()
    quick = (
        {"learning_starts": 8}
        if "buffer_size" in hyperparams
        else {"n_steps": 4} | ({"batch_size": 8} if "ppo" in name else {})
    )
    experiment = Experiment(hyperparams | quick | {"n_envs": min(hyperparams.get("n_envs", 1), 2)}, env_id, 0, eval_freq=-1)
    assert experiment.build().learn(16, experiment.callbacks)._n_updates > 0


def test_frozen_lake_does_not_slip_where_zoo_drops_env_kwargs():
    experiment = Experiment(load_setting("mlp_dqn", "FrozenLake-v1"), "FrozenLake-v1", 0, eval_freq=-1)
    experiment.build()
    experiment.eval_env_kwargs = {}
    assert experiment.create_envs(1, eval_env=True).get_attr("P")[0][0][2] == [(1.0, 1, 0, False)]


def test_an_override_changes_one_key_and_leaves_the_rest():
    changes = parse_assignments(["policy_kwargs.n_qubits=8", "learning_rate = 1e-4", "reward_scale=3", "callback.loss=huber"])
    changed, original = load_setting("HYBRID_3c", PONG, changes), load_setting("hybrid_3c", PONG)
    assert changed["policy_kwargs"] == original["policy_kwargs"] | {"n_qubits": 8} and changed["learning_rate"] == 1e-4
    assert nested_options(changed, "env_wrapper") == {"reward_scale": 3}
    assert nested_options(changed, "callback") == {"loss": "huber", "exploration_steps": 250_000}
    assert nested_options(load_setting("hybrid_fast", PONG, {"noop_max": 30}), "env_wrapper") == {"noop_max": 30}


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("policy_kwargs.n_qbits=8", "Did you mean 'n_qubits'"),
        ("n_qubits=8", "Did you mean 'policy_kwargs.n_qubits'"),
        ("lerning_rate=1", "Did you mean 'learning_rate'"),
        ("rewardscale=1", "Did you mean 'reward_scale'"),
        ("gamma.x=1", "not a YAML mapping"),
        ("batch_size=0.5", "batch_size"),
        ("gamma", "key=value"),
    ],
)
def test_bad_overrides(assignment, message):
    with pytest.raises(ValueError, match=message):
        load_setting("hybrid", PONG, parse_assignments([assignment]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_users_save_it(encoding, tmp_path):
    text = shipped_settings()["hybrid"].read_text().replace("2.5e-04", "25e-5").replace("2500000", "2.5e6")
    (tmp_path / "Mine.YML").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_setting(tmp_path / "Mine.YML", PONG) == load_setting("hybrid", PONG)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "mapping"), ("atari: [", "not valid"), ("a: 1", "no section"), ("atari:\n  gamma: 1\n  gamma: 2", "twice")],
)
def test_bad_files(text, message, tmp_path):
    (tmp_path / "bad.yml").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_setting(tmp_path / "bad.yml", PONG)
