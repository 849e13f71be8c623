"""The ideas of SB3's own tests of saving, predicting, determinism and spaces, over every policy."""

import copy
import math

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib import QRDQN
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack
from stable_baselines3.dqn.policies import QNetwork
from torch import nn

import sb3_quantum as sq
from sb3_quantum.networks.layers import MatchedClassicalCore
from sb3_quantum.networks.parts import acting_network, acting_trunk
from sb3_quantum.quantum.layer import quantum_layers
from tests.helpers import PONG, by_statevector, python, random_circuit, same_weights, static_env

OFF_POLICY = {"buffer_size": 100, "learning_starts": 8, "batch_size": 4}
ARGUMENTS = {
    DQN: OFF_POLICY,
    sq.QuantumDQN: OFF_POLICY,
    QRDQN: OFF_POLICY,
    SAC: OFF_POLICY,
    TD3: OFF_POLICY,
    PPO: {"n_steps": 8, "batch_size": 8, "n_epochs": 1},
    A2C: {},
}
FAST = {"encoder": "compact", "measure": "XYZ", "dueling": True, "latent_activation": "pi_tanh", "latent_scale": 0.2}
CASES = [
    (DQN, sq.QuantumCnnPolicy, "frames", {"head_lr": 0.01}),
    (
        DQN,
        sq.QuantumCnnPolicy,
        "frames",
        dict(zip(("circuit", "input_params", "weight_params", "observables"), random_circuit(0), strict=True)),
    ),
    (sq.QuantumDQN, sq.QuantumCnnPolicy, "frames", FAST),
    (sq.QuantumDQN, sq.QuantumCnnPolicy, "large frames", FAST | {"encoder": "motion", "optimizer_class": "SOAP"}),
    (PPO, sq.ppo.QuantumCnnPolicy, "large frames", {"encoder": "motion", "optimizer_class": "soap"}),
    (DQN, sq.ClassicalCnnPolicy, "frames", {"n_latents": 5}),
    (DQN, sq.NatureCnnPolicy, "frames", {}),
    (DQN, sq.QuantumMlpPolicy, "CartPole-v1", {"input_lr": 0.01}),
    (DQN, sq.QuantumMlpPolicy, "CartPole-v1", {"classical_core": True}),
    (sq.QuantumDQN, sq.QuantumMlpPolicy, "FrozenLake-v1", {}),
    (QRDQN, sq.qrdqn.QuantumCnnPolicy, "frames", {"n_quantiles": 3, "dueling": True}),
    (QRDQN, sq.qrdqn.QuantumMlpPolicy, "CartPole-v1", {"n_quantiles": 3}),
    (QRDQN, sq.qrdqn.QuantumMlpPolicy, "FrozenLake-v1", {}),
    (PPO, sq.ppo.QuantumCnnPolicy, "frames", {}),
    (A2C, sq.ppo.QuantumCnnPolicy, "frames", {"head_lr": 0.01}),
    (PPO, sq.ppo.QuantumMlpPolicy, "Pendulum-v1", {"log_std_init": -1}),
    (PPO, sq.ppo.QuantumMlpPolicy, "FrozenLake-v1", {}),
    (A2C, sq.ppo.QuantumMlpPolicy, "CartPole-v1", {}),
    (SAC, sq.sac.QuantumMlpPolicy, "Pendulum-v1", {"critic_arch": [8], "circuit_lr": 0.01}),
    (TD3, sq.td3.QuantumMlpPolicy, "Pendulum-v1", {"critic_arch": [8], "n_critics": 1}),
    (DQN, sq.QuantumCnnPolicy, "frames", {"input_scaling": True, "entangler": "rzz", "weight_init": "uniform"}),
]
every_policy = pytest.mark.parametrize("case", CASES, ids=lambda c: f"{c[0].__name__}-{c[1].__name__}-{c[2]}-{len(c[3])}")


def build(algorithm, policy, env, options, **arguments):
    if isinstance(env, str):
        env = static_env(side=52 if "large" in env else 36) if "frames" in env else make_vec_env(env)
    return algorithm(policy, env, policy_kwargs=dict(options), **({"seed": 0} | ARGUMENTS[algorithm] | arguments))


@every_policy
def test_training_is_deterministic_and_moves_every_parameter(case):
    before, first, second = build(*case), build(*case).learn(24), build(*case).learn(24)
    assert same_weights(first, second)
    pairs = zip(acting_network(before).named_parameters(), acting_network(first).parameters(), strict=True)
    assert [name for (name, old), new in pairs if th.equal(old, new)] == []


@every_policy
def test_model_policy_and_network_round_trip_and_predict(case, tmp_path):
    model = build(*case).learn(16)
    model.observation_space.seed(0)
    observations = np.array([model.observation_space.sample() for _ in range(5)]).clip(-255, 255)
    actions = model.predict(observations, deterministic=True)[0]
    assert actions.shape == (5, *model.action_space.shape)
    assert model.action_space.contains(model.predict(observations[0])[0])

    model.save(tmp_path / "model")
    loaded = case[0].load(tmp_path / "model", model.get_env())
    assert same_weights(loaded, model)
    copies = [loaded]
    for part in (model.policy, acting_network(model)):
        part.save(tmp_path / "part")
        copies.append(type(part).load(tmp_path / "part"))
    for other in copies:
        np.testing.assert_array_equal(other.predict(observations, deterministic=True)[0], actions)
    assert not same_weights(loaded.learn(16), model)
    model.policy.load_from_vector(model.policy.parameters_to_vector())


def test_round_trip_in_a_new_process(tmp_path):
    model = build(*CASES[1]).learn(16)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    script = """
import torch as th
from stable_baselines3 import DQN
model = DQN.load("model")
for policy in (model.policy, type(model.policy).load("policy")):
    print(policy.q_net(th.full((1, 4, 36, 36), 99)).tolist())
"""
    assert python("-c", script, cwd=tmp_path).count(str(model.q_net(th.full((1, 4, 36, 36), 99)).tolist())) == 2


@pytest.mark.parametrize(
    ("policy", "options", "count"),
    [
        (sq.QuantumCnnPolicy, {}, 128_251),
        (sq.QuantumCnnPolicy, {"n_qubits": 6, "n_layers": 6}, 191_063),
        (sq.ClassicalCnnPolicy, {}, 138_419),
        (sq.ClassicalCnnPolicy, {"n_latents": 36}, 211_399),
        (sq.NatureCnnPolicy, {}, 1_685_667),
    ],
)
def test_the_thesiss_sizes_and_initialisation(policy, options, count):
    network = build(DQN, policy, static_env(side=84), options).q_net
    assert isinstance(network, QNetwork) and sum(p.numel() for p in network.parameters()) == count
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            limit = math.sqrt(6 / (sum(layer.weight.shape[:2]) * layer.weight[0, 0].numel()))
            assert 0.6 * limit < layer.weight.abs().max() <= limit and not layer.bias.any()


def test_q_values_are_the_thesiss_formula_on_a_plain_atari_env():
    env = VecFrameStack(make_atari_env(PONG), 4)
    model = build(DQN, sq.QuantumCnnPolicy, env, {"latent_activation": "PI_TANH"}).learn(16)
    frames, (trunk, head) = th.tensor(model.env.reset()), model.q_net.q_net
    x = frames.contiguous() / 255
    for conv, stride in zip(model.q_net.features_extractor.convs[::2], (4, 2, 1), strict=True):
        x = nn.functional.conv2d(x, conv.weight, conv.bias, stride).relu()
    z = by_statevector(trunk.core, math.pi * trunk.latent(x.permute(0, 2, 3, 1).flatten(1)).tanh())
    th.testing.assert_close(model.q_net(frames), head(th.tensor(z, dtype=th.float32)))


@pytest.mark.parametrize("policy", [sq.QuantumCnnPolicy, sq.ClassicalCnnPolicy, sq.NatureCnnPolicy])
@pytest.mark.parametrize("algorithm", [DQN, sq.QuantumDQN])
@pytest.mark.parametrize(
    ("loading", "rates"), [(None, (1e-4, 1e-2)), ({}, (1e-4, 1e-2)), ({"learning_rate": 1e-3}, (1e-3, 4e-2))]
)
def test_head_lr_holds_under_schedules_and_after_loading(algorithm, policy, loading, rates, tmp_path):
    """Adam's first step moves each weight by its learning rate."""
    model = build(algorithm, policy, "frames", {"head_lr": "4e-2"}, learning_rate=lambda left: 4e-4 * left)
    if loading is not None:
        model.save(tmp_path / "model")
        model = algorithm.load(tmp_path / "model", static_env(), **loading)
    model.learn(8)
    before, model._current_progress_remaining = copy.deepcopy(model.q_net.state_dict()), 0.25
    model.train(1, 8)
    moved = {key: (value - before[key]).abs().max().item() for key, value in model.q_net.state_dict().items()}
    assert (moved["q_net.trunk.latent.weight"], moved["q_net.head.weight"]) == pytest.approx(rates, rel=0.02)


@pytest.mark.parametrize(
    "case", [case for case in CASES if case[1].__name__ == "QuantumMlpPolicy" and case[0] not in (SAC, TD3)]
)
def test_nothing_but_scalings_surrounds_the_mlp_circuit(case):
    assert not any(isinstance(module, nn.Linear) for module in build(*case).policy.modules())


@pytest.mark.parametrize("case", [(QRDQN, sq.qrdqn.QuantumCnnPolicy), (PPO, sq.ppo.QuantumCnnPolicy), (PPO, "CnnPolicy")])
def test_no_extra_mlp_and_no_orthogonal_initialisation(case):
    model = build(*case, "frames", sq.QuantumFeaturesExtractor.policy_kwargs() if case[1] == "CnnPolicy" else {})
    assert [layer.in_features for layer in acting_network(model).modules() if isinstance(layer, nn.Linear)] in (
        [64, 4],
        [64, 4, 4],
    )
    assert acting_trunk(model).latent.weight.abs().max() <= math.sqrt(6 / (64 + 16))


@pytest.mark.parametrize(
    ("algorithm", "policy", "options"),
    [
        (SAC, "MlpPolicy", sq.QuantumFeaturesExtractor.policy_kwargs(n_layers=2)),
        (TD3, "MlpPolicy", sq.QuantumFeaturesExtractor.policy_kwargs(n_layers=2)),
        (SAC, sq.sac.QuantumMlpPolicy, {}),
        (TD3, sq.td3.QuantumMlpPolicy, {}),
    ],
)
def test_a_quantum_actor_has_a_critic_that_can_learn(algorithm, policy, options):
    model = build(algorithm, policy, "Pendulum-v1", options)
    before = quantum_layers(model)[0].weight.clone()
    assert not th.equal(quantum_layers(model.learn(16))[0].weight, before)
    assert all(layer.out_features == 1 for layer in model.actor.modules() if isinstance(layer, nn.Linear))
    actions = th.zeros(8, 1, requires_grad=True)
    (gradients,) = th.autograd.grad(model.critic(th.randn(8, 3), actions)[0].sum(), actions)
    assert gradients.std() > 1e-4  # which action is best depends on the state


def test_the_extractors_options_serve_dqn_too(tmp_path):
    build(DQN, "MlpPolicy", "CartPole-v1", sq.QuantumFeaturesExtractor.policy_kwargs(n_layers=1)).save(tmp_path / "model")
    assert [type(layer) for layer in DQN.load(tmp_path / "model").q_net.q_net] == [nn.Linear]


def test_an_unsupported_combination_says_what_to_do():
    with pytest.raises(ValueError, match=r"sb3_quantum\.ppo\.QuantumCnnPolicy"):
        build(PPO, sq.QuantumCnnPolicy, "frames", {})
    for algorithm, module in ((PPO, sq.ppo), (SAC, sq.sac)):
        with pytest.raises(ValueError, match="use_sde is not supported"):
            build(algorithm, module.QuantumMlpPolicy, "Pendulum-v1", {}, use_sde=True)


def test_the_built_in_circuits_options_reach_it():
    layout = {"entangler": "cx", "topology": "line", "rotation_axes": "yz", "encoding_axis": "y"}
    options = {"n_qubits": 3, "n_layers": 2, "weight_init": "zeros", "input_scaling": True}
    trunk = acting_trunk(build(DQN, sq.QuantumCnnPolicy, "frames", layout | options))
    assert trunk.core.parametrized_circuit.circuit.count_ops() == {"ry": 15, "rz": 9, "cx": 4} and not trunk.core.weight.any()
    trunk.activation.weight.data = th.arange(6.0)
    assert trunk.activation(th.full((1, 6), 0.5)).tolist() == [[0, 0.5, 1, 1.5, 2, 2.5]]
    fixed = build(DQN, sq.QuantumMlpPolicy, "CartPole-v1", {"input_scaling": False}).learn(24)
    assert (acting_trunk(fixed).latent.weight == 1).all()


PARTS = {"encoder": "features_extractor.", "latent": "trunk.latent.", "circuit": "trunk.core.", "head": "head."}


def movement(model, train):
    """How far each part's tensors move at most."""
    before = copy.deepcopy(model.q_net.state_dict())
    train()
    moved = {key: (value - before[key]).abs().max().item() for key, value in model.q_net.state_dict().items()}
    return {part: max(value for key, value in moved.items() if prefix in key) for part, prefix in PARTS.items()}


def test_each_part_has_its_own_rate():
    """Adam's first step moves each weight by its learning rate."""
    rates = {"encoder": 1e-4, "latent": 1e-3, "circuit": 1e-2, "head": 1e-1}
    model = build(DQN, sq.QuantumCnnPolicy, "frames", {f"{part}_lr": rate for part, rate in rates.items()}, learning_rate=3e-3)
    model.learn(8)
    assert movement(model, lambda: model.train(1, 8)) == pytest.approx(rates, rel=0.02)


@pytest.mark.parametrize("frozen", PARTS)
def test_a_rate_of_0_freezes_a_part_with_its_running_statistics(frozen):
    options = {"encoder": "compact", "optimizer_class": "adamw", f"{frozen}_lr": 0}
    model = build(sq.QuantumDQN, sq.QuantumCnnPolicy, "frames", options)
    assert [part for part, moved in movement(model, lambda: model.learn(24)).items() if not moved] == [frozen]


def test_continuous_actions_from_images():
    env = gym.wrappers.TransformAction(
        gym.wrappers.ResizeObservation(gym.make(PONG), (40, 40)), lambda _: 0, gym.spaces.Box(-1, 1, (2,))
    )
    for algorithm, module in ((PPO, sq.ppo), (SAC, sq.sac), (TD3, sq.td3)):
        model = build(algorithm, module.QuantumCnnPolicy, env, {}).learn(10)
        assert model.predict(env.reset()[0])[0].shape == (2,)


@pytest.mark.parametrize(("policy", "env"), [(sq.QuantumMlpPolicy, "CartPole-v1"), (sq.QuantumCnnPolicy, "frames")])
def test_controls(policy, env):
    circuit, separable, frozen, classical = (
        build(DQN, policy, env, options)
        for options in ({}, {"entangle": False}, {"freeze_circuit": True}, {"classical_core": True})
    )
    assert [bool(acting_trunk(m).core.parametrized_circuit.circuit.num_nonlocal_gates()) for m in (circuit, separable)] == [
        True,
        False,
    ]
    before = copy.deepcopy(acting_trunk(frozen))
    after = acting_trunk(frozen.learn(24))
    assert th.equal(before.core.weight, after.core.weight) and not th.equal(before.latent.weight, after.latent.weight)
    assert not quantum_layers(classical) and len(classical.policy.parameters_to_vector()) == len(
        circuit.policy.parameters_to_vector()
    )


@pytest.mark.parametrize("sizes", [(20, 2, 72), (16, 4, 60), (24, 12, 84), (36, 6, 126), (2, 1, 9)])
def test_the_classical_control_uses_all_its_weights_and_inputs(sizes):
    core, inputs = MatchedClassicalCore(*sizes), th.randn(4, sizes[0], requires_grad=True)
    core(inputs).square().sum().backward()
    assert (
        core.weight.grad.count_nonzero() == sizes[2] == len(core.links.unique()) + 2 * len(core.outlets) and inputs.grad.all()
    )


@pytest.mark.parametrize(
    ("policy", "env", "options", "message"),
    [
        (sq.QuantumCnnPolicy, "CartPole-v1", {}, "with images"),
        (sq.QuantumCnnPolicy, static_env(side=20), {"encoder": "nature"}, "36x36.*encoder: small"),
        (sq.QuantumMlpPolicy, "frames", {}, "projection: true"),
        (sq.QuantumMlpPolicy, "CartPole-v1", {"circuit_kwargs": {"depth": 1}}, "circuit_kwargs would be ignored"),
        (sq.QuantumMlpPolicy, "CartPole-v1", {"circuit": "a:b", "topology": "line"}, "topology would be ignored"),
        (sq.QuantumMlpPolicy, "CartPole-v1", {"latent_lr": 0.1, "input_lr": 0.1}, "same layer"),
        (sq.QuantumMlpPolicy, "CartPole-v1", {"latent_lr": 0, "circuit_lr": 0, "head_lr": 0}, "nothing would be trained"),
        (sq.QuantumMlpPolicy, "CartPole-v1", {"encoder_lr": 0}, "no option"),
        (sq.QuantumCnnPolicy, "frames", {"input_lr": 0.1}, "without input_scaling"),
        (sq.QuantumMlpPolicy, "CartPole-v1", {"n_qubits": 2, "n_layers": 1}, "some would be ignored"),
        (sq.QuantumMlpPolicy, "CartPole-v1", {"measure": "Z"}, "one observable for each"),
        (sq.QuantumCnnPolicy, "frames", {"net_arch": [64]}, "-optimize"),
        (sq.QuantumCnnPolicy, "frames", {"n_qbits": 3}, "Did you mean 'n_qubits'"),
        (sq.QuantumCnnPolicy, "frames", {"activation_fn": nn.Tanh}, "no option"),
        (sq.QuantumCnnPolicy, "frames", {"circuit": sq.layered_circuit(2, 2), "n_qubits": 4}, "n_qubits would be ignored"),
        (sq.QuantumCnnPolicy, "frames", {"circuit": sq.layered_circuit(2, 2)[0]}, "input_params"),
        (sq.QuantumCnnPolicy, "frames", {"classical_core": True, "shots": 5}, "shots would be ignored"),
        (sq.QuantumCnnPolicy, "frames", {"shift_probability": 0.5}, "shift_probability would be ignored .* default, 1.0"),
        (sq.QuantumCnnPolicy, "frames", {"encoder": "scene", "shift_probability": 50}, "shift_probability"),
        (sq.QuantumCnnPolicy, "frames", {"head_lr": -1}, "head_lr"),
        (sq.QuantumCnnPolicy, "frames", {"latent_activation": "relu"}, "latent_activation"),
        (sq.ClassicalCnnPolicy, "frames", {"n_qubits": 4}, "no option"),
        (sq.NatureCnnPolicy, "frames", {"latent_activation": "tanh"}, "no option"),
    ],
)
def test_wrong_spaces_and_ignored_options_are_errors(policy, env, options, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        build(DQN, policy, env, options)


def test_cartpole_is_learned():
    model = PPO(
        sq.ppo.QuantumMlpPolicy,
        make_vec_env("CartPole-v1", 8, seed=0),
        learning_rate=1e-2,
        n_steps=64,
        batch_size=128,
        gamma=0.98,
        policy_kwargs={"head_lr": 0.1},
        seed=0,
    ).learn(25_000)
    assert evaluate_policy(model, make_vec_env("CartPole-v1", 5, seed=100), 5)[0] > 150  # random play gets 22


@pytest.mark.parametrize("optimizer", ["adam", "soap", "rmsprop", th.optim.NAdam])
def test_a_policy_pickles_with_any_optimizer(optimizer, tmp_path):
    options = {"optimizer_class": optimizer, "head_lr": 0.1}
    policy = DQN(sq.QuantumMlpPolicy, "CartPole-v1", learning_starts=8, policy_kwargs=options).learn(20).policy
    th.save(policy, tmp_path / "policy.pt")
    loaded = th.load(tmp_path / "policy.pt", weights_only=False)
    for each in (policy, loaded):  # the same next step needs the same moments and rates
        each.optimizer.zero_grad()
        each.q_net(th.ones(1, 4)).sum().backward()
        each.optimizer.step()
    th.testing.assert_close(loaded.state_dict(), policy.state_dict(), rtol=0, atol=0)
