"""Whatever ``agent.json`` holds, the agent plays or is refused by a short message."""

import copy
import json
import random
import shutil

import numpy as np
import pytest
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import sb3_quantum as sq
from sb3_quantum.config.validate import accepted_keys
from sb3_quantum.networks.designs import QuantumCnnDesign
from tests.helpers import DATA, command, random_circuit

NUMBERS = [-1, 0, 1, 3, 0.5, 10**4, 10**9, 10**30, 10**400, 1e308, float("inf"), float("nan")]
OTHERS = [None, True, "", "1e9", "X" * 10**5, [], {}, [10**9], [[0]], [1] * 10**5, {"x": 10**9}]
NEW_KEYS = [*accepted_keys("dqn"), *accepted_keys("ppo"), *QuantumCnnDesign.option_names(), "net_arch", "optimizer_kwargs"]


def make_samples(folder):
    """Agents of both format versions, with and without a circuit of their own, on Atari and normalised."""
    circuit = dict(zip(("circuit", "input_params", "weight_params", "observables"), random_circuit(4, n_gates=3), strict=True))
    extractor = sq.QuantumFeaturesExtractor.policy_kwargs(n_layers=1)
    models = {
        "own": sq.QuantumDQN("QuantumMlpPolicy", "CartPole-v1", policy_kwargs=circuit | {"projection": True}),
        "normalised": PPO("MlpPolicy", VecFrameStack(VecNormalize(make_vec_env("CartPole-v1")), 2), policy_kwargs=extractor),
    }
    for name, model in models.items():
        sq.export_agent(model, folder / name, episodes=0, bare=True)
    shutil.copytree(DATA / "format_1" / "agent", folder / "atari")
    shutil.copytree(DATA / "release_0.2" / "own_circuit_agent", folder / "old")
    return {path.name: (path, json.loads((path / "agent.json").read_text())) for path in folder.iterdir()}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return make_samples(tmp_path_factory.mktemp("samples"))


def mutated(description, rng):
    """Replace, delete or add one value, at any depth. Return the result, and what was done."""
    result = copy.deepcopy(description)
    place, key = (result, "agent") if rng.random() < 0.9 else (result, rng.choice(list(result)))
    path = [key]
    while isinstance(inner := place[key], dict | list) and inner and rng.random() < 0.95:
        keys = list(inner) if isinstance(inner, dict) else range(len(inner))
        place, key = inner, rng.choices(keys, [len(json.dumps(inner[each])) ** 0.7 for each in keys])[0]
        path.append(key)
    value, action = rng.choice(NUMBERS + OTHERS), rng.random()
    if action < 0.1:
        del place[key]
        return result, f"without {path}"
    if action < 0.35 and isinstance(place, dict):
        key = path[-1] = rng.choice(NEW_KEYS)
    place[key] = value
    return result, f"{path} = {value!r:.40}"


def refusal(folder, description):
    """The error's text, or ``None`` if the agent plays."""
    (folder / "agent.json").write_text(json.dumps(description))
    try:
        model = sq.load_agent(folder, render_mode=None)
    except ValueError as error:
        return str(error)
    action = model.predict(model.get_env().reset())[0]
    assert np.isfinite(model.get_env().step(action)[1]).all()
    return None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "count"), [("own", 100), ("normalised", 60), ("old", 60), ("atari", 15)])
def test_a_mutated_description_plays_or_is_refused(name, count, samples):
    folder, description = samples[name]
    assert refusal(folder, description) is None
    refused = 0
    for seed in range(count):
        changed, change = mutated(description, random.Random(seed))
        try:
            message = refusal(folder, changed)
            assert message is None or ((str(folder) in message or "of memory" in message) and len(message) < 2500)
        except Exception as error:
            error.add_note(f"seed {seed}: {change}")
            raise
        refused += message is not None
    assert refused > count / 2


def rotation(angle, qubit=0):
    return {"gate": "rx", "qubits": [qubit], "angles": [angle]}


@pytest.mark.parametrize(
    ("key", "added", "message"),
    [
        ("gates", [0] * 200_000, "the limit is 200,000"),
        ("weights", ["w"] * 100_000, "the limit is 100,000"),
        ("weights", [f"u{index}" for index in range(1001)], "1,001 parameters that no gate uses"),
        ("gates", [rotation(["Add", *[[0]] * 5000])], "the longest has 5,001"),
        ("gates", [rotation(["Add", *[0] * 4999])] * 201, "the limits are 1,000,000"),
        ("gates", [rotation([-1])], "An angle's parameter"),
        ("gates", [rotation([0], qubit=-1)], "A gate's qubit"),
        ("gates", [rotation([0], qubit=[0, 1])], "A gate's qubit"),
    ],
    ids=range(8),
)
def test_a_stored_circuit_has_limits(key, added, message, samples):
    folder, description = samples["own"]
    changed = copy.deepcopy(description)
    changed["agent"]["circuit"][key] += added
    assert message in refusal(folder, changed)


def test_a_network_is_not_built_far_beyond_its_weights(samples):
    folder, description = samples["normalised"]
    changed = copy.deepcopy(description)
    changed["agent"]["hyperparams"]["policy_kwargs"]["net_arch"] = [9000, 9000]  # within the limits of a setting
    assert "far larger network than its 95 weights" in refusal(folder, changed)


def test_oversized_weights_are_not_read(samples, tmp_path, capsys):
    _, description = samples["own"]
    (tmp_path / "agent.json").write_text(json.dumps(description))
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.truncate(2**31 + 1)  # sparse
    assert command("evaluate", tmp_path) == 2 and "at most 2048 MiB" in capsys.readouterr().err


@pytest.mark.parametrize(
    "build", [lambda: sq.QuantumDQN("QuantumMlpPolicy", "CartPole-v1"), lambda: SAC("MlpPolicy", "Pendulum-v1")]
)
def test_an_agent_whose_buffer_does_not_fit_plays_but_does_not_train(build, tmp_path, monkeypatch):
    model = build()
    sq.export_agent(model, tmp_path / "first", episodes=0, bare=True)
    make_buffer = ReplayBuffer.__init__

    def on_a_small_machine(self, buffer_size, *arguments, **options):
        if buffer_size > 5000:
            raise MemoryError("Unable to allocate the buffer")
        make_buffer(self, buffer_size, *arguments, **options)

    monkeypatch.setattr(ReplayBuffer, "__init__", on_a_small_machine)
    monkeypatch.setattr(sq.checks, "available_memory", lambda: 10**6)
    loaded = sq.load_agent(tmp_path / "first")
    assert sq.evaluate(loaded, 1) == sq.evaluate(model, 1) and loaded.buffer_size == model.buffer_size
    with pytest.raises(ValueError, match=r"cannot train further.*buffer"):
        loaded.learn(8)
