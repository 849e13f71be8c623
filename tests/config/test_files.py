import json
import math
import re
import runpy
from dataclasses import replace

import pytest
import yaml

from sb3_quantum import QuantumDQN, make_env
from sb3_quantum.config import names, thesis
from sb3_quantum.config.build import build_model
from sb3_quantum.config.files import load_setting, setting_path, shipped_settings
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.config.yaml_files import expression_as_data, parse_assignments
from tests.helpers import BREAKOUT, PONG, ROOT, command, sets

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
OTHER_ENV = dict.fromkeys(("mlp_sac", "mlp_td3"), "MountainCarContinuous-v0")
OTHERS = [
    (name, {"atari": "QbertNoFrameskip-v4", "default": OTHER_ENV.get(name, "Blackjack-v1")}.get(section, section))
    for name, path in shipped_settings().items()
    for section in yaml.safe_load(path.read_text())
    if name not in EXPECTED
]


def build(config):
    return build_model(config, config.env.make(config.seed, n_envs=config.n_envs))


def as_zoo_reads(name, section, env_id, algo):
    hyperparams = yaml.safe_load(shipped_settings()[name].read_text())[section]
    return RunConfig.from_section(hyperparams, algo=algo, env_id=env_id, seed=0, steps=hyperparams["n_timesteps"])


def test_the_files_are_what_their_source_writes():
    for name, text in runpy.run_path(ROOT / "scripts" / "write_settings.py")["texts"]().items():
        assert shipped_settings()[name].read_text() == text
    assert thesis.SETTINGS.keys() == EXPECTED.keys()


@pytest.mark.parametrize("name", EXPECTED)
def test_the_files_build_the_thesiss_experiment(name):
    config = load_setting(name, BREAKOUT)
    assert config == as_zoo_reads(name, "atari", BREAKOUT, "dqn") and config.steps == 2_500_000
    assert config.section() == load_setting(name, PONG).section()
    model = build(config)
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
    ours, zoos = make_env(BREAKOUT, seed=3), load_setting("hybrid", BREAKOUT).env.make(3)
    assert (ours.reset() == zoos.reset()).all()
    for action in [1, 2, 0] * 20:
        assert (ours.step([action])[0] == zoos.step([action])[0]).all()


@pytest.mark.parametrize(("name", "env_id"), OTHERS)
def test_every_other_setting_trains(name, env_id):
    config = load_setting(name, env_id)
    sections = yaml.safe_load(shipped_settings()[name].read_text())
    assert config in [as_zoo_reads(name, section, env_id, config.algo) for section in sections]
    assert RunConfig.from_json(json.loads(json.dumps(config.to_json()))) == config
    quick = {"learning_starts": 8, "batch_size": 8} if "buffer_size" in config.hyperparams else {"n_steps": 4}
    quick |= {"batch_size": 8} if config.algo == "ppo" else {}
    assert build(load_setting(name, env_id, quick | {"n_envs": min(config.n_envs, 2)})).learn(32)._n_updates > 0


def test_frozen_lake_does_not_slip_where_zoo_drops_env_kwargs():
    recipe = replace(load_setting("mlp_dqn", "FrozenLake-v1").env, kwargs={})
    assert recipe.make().get_attr("P")[0][0][2] == [(1.0, 1, 0, False)]


def test_an_override_changes_one_key_and_leaves_the_rest():
    changes = parse_assignments(["policy_kwargs.n_qubits=8", "learning_rate = 1e-4", "reward_scale=3", "callback.loss=huber"])
    changed, original = load_setting("HYBRID_3c", PONG, changes), load_setting("hybrid_3c", PONG)
    assert changed.policy_kwargs == original.policy_kwargs | {"n_qubits": 8} and changed.hyperparams["learning_rate"] == 1e-4
    assert changed.env.rules == {"reward_scale": 3} and changed.learner == {"loss": "huber", "exploration_steps": 250_000}
    assert load_setting("hybrid", PONG, {"noop_max": 30}).env.rules == {"reward_scale": 1, "noop_max": 30}
    in_text = load_setting("dqn", "CartPole-v1", {"policy_kwargs.activation_fn": "nn.Tanh"})
    assert in_text.section()["policy_kwargs"] == {"net_arch": [256, 256], "activation_fn": "nn.Tanh"}


def test_a_config_cannot_be_changed():
    config = load_setting("cnn_qrdqn", PONG, {"policy_kwargs.filters": [2, 2, 2]})
    before = config.to_json()
    for part, key in ((config.hyperparams, "gamma"), (config.policy_kwargs["filters"], 0), (config.env.rules, "noop_max")):
        with pytest.raises(TypeError):
            part[key] = 1
    with pytest.raises(AttributeError):
        config.seed = 1
    build(config)  # QRDQN adds its optimizer to the policy_kwargs that it is given
    assert config.to_json() == before


@pytest.mark.parametrize("algo", names.ALGORITHMS)
def test_zoos_own_files_read_as_zoo_evaluates_them(algo):
    from rl_zoo3 import exp_manager

    def by_name(value):
        if isinstance(value, dict):
            return {key: by_name(item) for key, item in value.items()}
        return names.class_name(value) if isinstance(value, type) else value

    for env_id, section in yaml.safe_load(setting_path(algo).read_text()).items():
        for key in {"policy_kwargs", "normalize", "replay_buffer_class", "replay_buffer_kwargs"} & section.keys():
            if isinstance(section[key], str):
                assert expression_as_data(key, section[key]) == by_name(eval(section[key], vars(exp_manager)))
        if env_id in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCarContinuous-v0"):
            assert load_setting(algo, env_id).algo == algo


def test_the_algorithm_is_the_files_or_is_asked_for(tmp_path):
    assert load_setting("a2c", "CartPole-v1", {"policy": "sb3_quantum.ppo.QuantumMlpPolicy"}).algo == "a2c"
    assert load_setting("ppo", "FrozenLake-v1").algo == "ppo"
    file = tmp_path / "mine.yml"
    for keys, algo in [("use_rms_prop: true", "a2c"), ("batch_size: 8", "ppo"), ("gamma: 0.9", None)]:
        file.write_text(f"default: {{n_timesteps: 9, policy: sb3_quantum.ppo.QuantumMlpPolicy, {keys}}}")
        if algo:
            assert load_setting(file, "CartPole-v1").algo == algo
    with pytest.raises(ValueError, match=r"--algo, one of: ppo, a2c\."):
        load_setting(file, "CartPole-v1")
    assert load_setting(file, "CartPole-v1", algo="A2C").algo == "a2c"
    with pytest.raises(ValueError, match="not for the algorithm sac"):
        load_setting(file, "CartPole-v1", algo="sac")


def test_our_extractor_gets_hidden_layers_only_in_a_critic_that_needs_them():
    ours = {"policy_kwargs.features_extractor_class": "sb3_quantum.QuantumFeaturesExtractor"}
    archs = [load_setting(algo, "Pendulum-v1", ours).section()["policy_kwargs"]["net_arch"] for algo in ("ppo", "sac")]
    assert archs == [[], {"pi": [], "qf": [256, 256]}]


def test_numbers_are_decimal():
    assert parse_assignments(["a=064", "b=089", "c=1:30", "d=0x10"]) == {"a": 64, "b": 89, "c": "1:30", "d": 16}


@pytest.mark.parametrize(
    ("setting", "changes", "message"),
    [
        ("mlp_qrdqn", {"gamma": 99}, "gamma must be"),
        ("mlp_ppo", {"gae_lambda": -1}, "gae_lambda must be"),
        ("mlp_ppo", {"n_epochs": 0}, "n_epochs must be"),
        ("mlp_ppo", {"normalize_advantage": "maybe"}, "true or false"),
        ("mlp_ppo", {"use_sde": True}, "use_sde is not supported"),
        ("mlp_ppo", {"n_envs": "1e5"}, "n_envs .* at most 1,024"),
        ("mlp_ppo", {"n_envs": 1000, "n_steps": "1e6", "frame_stack": 64}, "A rollout of"),
        ("mlp_qrdqn", {"buffer_size": "1e9", "frame_stack": 64}, "A replay buffer of .* Lower buffer_size"),
        ("mlp_qrdqn", {"batch_size": "1e6", "policy_kwargs__n_quantiles": 1000}, "A batch of .* Lower batch_size"),
        ("mlp_dqn", {"train_freq": 0}, "train_freq must be"),
        ("mlp_dqn", {"policy_kwargs": 3}, "policy_kwargs must be a mapping"),
        ("mlp_dqn", {"policy_kwargs": "dict(n_layers=undefined)"}, "Cannot evaluate policy_kwargs"),
        ("mlp_dqn", {"learning_rate": "lin_abc"}, "learning_rate"),
        ("mlp_dqn", {"batch_size": "1e9"}, "batch_size .* at most 1,000,000"),
        ("mlp_dqn", {"policy_kwargs__n_qubits": "1e6"}, "n_qubits .* at most 127"),
        ("mlp_dqn", {"policy_kwargs__n_layers": "1e6"}, "n_layers .* at most 1,000"),
        ("mlp_dqn", {"policy_kwargs__optimizer_class": "adan"}, "Did you mean 'adam'"),
        ("mlp_dqn", {"env_wrapper": "no_such.Wrapper"}, "Cannot import 'no_such.Wrapper'"),
        ("mlp_dqn", {"env_kwargs__gravty": 1}, "Cannot make the env"),
        ("sac", {}, "only supports"),
    ],
)
def test_bad_values_are_named_and_leave_nothing(setting, changes, message, tmp_path, capsys):
    assert command("train", setting, "--env", "CartPole-v1", "--out", tmp_path / "run", *sets(**changes)) == 2
    assert re.search(message, capsys.readouterr().err) and not list(tmp_path.iterdir())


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
