"""The graphs' trial and their fallback. On the CPU a recording is a list of torch's operations, which a replay repeats."""

import math

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sb3_quantum import QuantumDQN, QuantumLayer, make_env, set_backend
from sb3_quantum.dqn import cuda_graphs, runner
from sb3_quantum.finite import NonFiniteError
from sb3_quantum.networks import convs
from sb3_quantum.quantum.layer import quantum_layers
from tests.dqn.helpers import SMALL, small
from tests.helpers import PONG, same_weights, static_env, train

FAST_RECIPE = {
    "policy_kwargs": {"encoder": "compact", "optimizer_class": "soap", "dueling": True, "latent_scale": 0.16},
    "priority_exponent": 0.7,
    "return_floor": True,
    "n_steps": 3,
}

SCENE = {"policy_kwargs": {"encoder": "scene", "shift_probability": 0.5}, "munchausen": 0.9}
ADAM = {"policy_kwargs": FAST_RECIPE["policy_kwargs"] | {"optimizer_class": "adam"}}


class Recorder(TorchDispatchMode):
    """As in a CUDA graph, a replay runs no Python: it has the recorded numbers and tensors, and writes to the same ones."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.calls.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        with th.no_grad():
            for operation, args, kwargs, recorded in self.calls:
                if operation.namespace != "profiler":
                    for old, new in zip(tree_leaves(recorded), tree_leaves(operation(*args, **kwargs)), strict=True):
                        if isinstance(old, th.Tensor) and old.data_ptr() != new.data_ptr():
                            old.data.copy_(new)


def faithful(function, device):
    with Recorder() as recorder:
        outputs = function()
    return lambda: recorder.replay() or outputs


def empty(function, device):
    outputs = function()
    return lambda: outputs


def refusing(function, device):
    function()
    raise RuntimeError("no graphs today")


@pytest.fixture
def graphs_on_the_cpu(monkeypatch):
    """The classical core stands in for the circuit, whose CPU kernels are no torch operations."""

    def make(capture, **options):
        monkeypatch.setattr(runner, "GRAPH_DEVICES", ("cpu",))
        monkeypatch.setattr(cuda_graphs, "capture", capture)
        monkeypatch.setattr(convs, "BREAK_EVEN", 0)  # dense convolutions, as on a GPU
        network = {"classical_core": True, "head_lr": 1e-2, "optimizer_kwargs": {"eps": 1e-3}}
        options["policy_kwargs"] = network | options.get("policy_kwargs", {})
        return small(exploration_steps=40, learning_rate=lambda left: float(np.float32(1e-3 * left)), **options)

    return make


@pytest.mark.parametrize(
    "options", [{}, {"double_q": True, "max_grad_norm": 0.1, "replay_buffer_class": ReplayBuffer}, FAST_RECIPE | ADAM], ids=str
)
def test_replays_learn_what_eager_updates_do(options, graphs_on_the_cpu, recwarn):
    model = graphs_on_the_cpu(faithful, **options).learn(260)
    plain = graphs_on_the_cpu(None, cuda_graphs=False, **options).learn(260)
    assert model.runner._update.is_replaying and model.runner._act.is_replaying and not recwarn.list
    assert (model.compute_path()["updates"], plain.compute_path()["updates"]) == ("CUDA graphs", "eager")
    th.testing.assert_close(model.policy.state_dict(), plain.policy.state_dict(), atol=1e-4, rtol=0)
    np.testing.assert_array_equal(model.replay_buffer.actions, plain.replay_buffer.actions)


def test_soap_is_replayed_between_its_refreshes(graphs_on_the_cpu, recwarn):
    """Its early bases magnify rounding, so it is compared with the same arithmetic, called anew at each step."""
    model = graphs_on_the_cpu(faithful, **FAST_RECIPE).learn(260)
    called = graphs_on_the_cpu(lambda function, device: function, **FAST_RECIPE).learn(260)
    assert model.runner._update.is_replaying and not recwarn.list
    th.testing.assert_close(model.policy.state_dict(), called.policy.state_dict(), atol=1e-6, rtol=0)
    assert {int(state["step"]) for state in model.policy.optimizer.state.values()} == {model._n_updates}


def with_frozen(part):
    """A recording that holds its own copy of the batch or of the rates, where it should read the graph's inputs."""

    def recordable(work, inputs):
        copied = cuda_graphs.tree_map_only(th.Tensor, lambda tensor: th.from_numpy(tensor.numpy().copy()), inputs)
        return original(work, inputs._replace(**{part: getattr(copied, part)}))

    original = runner.UpdateWork.recordable
    return recordable


@pytest.mark.parametrize("options", [{}, FAST_RECIPE], ids=["thesis", "fast"])
@pytest.mark.parametrize(
    ("capture", "frozen", "reason"),
    [
        (empty, None, "did not move the weights"),
        (refusing, None, "no graphs today"),
        (faithful, "batch", "other results"),
        (faithful, "rates", "in another way"),
    ],
)
def test_a_faulty_graph_is_noticed_and_leaves_no_trace(capture, frozen, reason, options, graphs_on_the_cpu, monkeypatch):
    if frozen:
        monkeypatch.setattr(runner.UpdateWork, "recordable", with_frozen(frozen))
    with pytest.warns(UserWarning, match=reason) as warned:
        model = graphs_on_the_cpu(capture, **options).learn(80)
    assert len(warned) == 1 and reason in model.compute_path()["updates"]
    assert same_weights(model, graphs_on_the_cpu(None, cuda_graphs=False, **options).learn(80))


def test_a_change_that_a_graph_would_miss_gets_a_new_one(graphs_on_the_cpu, tmp_path):
    models = [graphs_on_the_cpu(faithful, cuda_graphs=flag).learn(80) for flag in (True, False)]
    models[1].save(tmp_path / "model")
    changes = [
        lambda model: model.set_parameters(tmp_path / "model", device="cpu"),
        lambda model: setattr(model, "loss", "huber"),
        lambda model: setattr(model, "batch_size", 5),
        lambda model: setattr(model.replay_buffer.ring, "pixels", model.replay_buffer.ring.pixels.flip(1)),
        lambda model: model.policy.optimizer.param_groups[0].update(betas=(0.5, 0.9)),
    ]
    for change in changes:
        for model in models:
            change(model)
            model.learn(32, reset_num_timesteps=False)
        th.testing.assert_close(*(model.policy.state_dict() for model in models), atol=1e-5, rtol=0)
        assert models[0].runner._update.is_replaying


def test_divergence_in_a_graph_stops_the_run(graphs_on_the_cpu):
    model = graphs_on_the_cpu(faithful).learn(80)
    model.replay_buffer.rewards[:] = math.inf
    with pytest.raises(NonFiniteError):
        model.learn(4, reset_num_timesteps=False)


def test_circuits_that_need_the_host_are_never_recorded(graphs_on_the_cpu, monkeypatch):
    monkeypatch.setattr(QuantumLayer, "is_capturable_on", lambda layer, device: layer.is_ideal)
    model = graphs_on_the_cpu(None, policy_kwargs={"classical_core": False})
    assert quantum_layers(model) and model.compute_path()["updates"] == "CUDA graphs"
    set_backend(model, shots=5)
    assert model.learn(80).compute_path()["updates"] == "eager"


@pytest.mark.gpu
@pytest.mark.parametrize("device", [f"cuda:{index}" for index in range(th.cuda.device_count())])
@pytest.mark.parametrize("options", [{}, FAST_RECIPE, SCENE], ids=str)
def test_on_a_gpu_the_graphs_pass_their_trial(options, device):
    options = SMALL | options | {"device": device, "exploration_steps": 40}
    model = QuantumDQN("QuantumCnnPolicy", static_env(side=52), **options).learn(260)
    assert model.runner._update.is_replaying and model.runner._act.is_replaying and model.runner.failure is None
    assert model.replay_buffer.ring.pixels.is_cuda


@pytest.mark.gpu
@pytest.mark.parametrize("n_envs", [1, 8])
def test_on_a_gpu_the_learner_does_what_it_does_on_the_cpu(n_envs, monkeypatch):
    """The buffer is so small that its ring wraps. A large epsilon keeps Adam from magnifying rounding."""
    monkeypatch.setattr(th.backends.cudnn.conv, "fp32_precision", "ieee")
    network = {"head_lr": 1e-2, "optimizer_kwargs": {"eps": 1e-2}}
    options = SMALL | {"buffer_size": 96, "exploration_steps": 100, "policy_kwargs": network, "n_steps": 3}
    models = []
    for device in ("cpu", "cuda"):
        model = QuantumDQN("QuantumCnnPolicy", make_env(PONG, n_envs, seed=0), **(options | {"device": device}))
        start = {name: tensor.cpu().clone() for name, tensor in model.q_net.state_dict().items()}
        models.append(model.learn(400))
    on_cpu, on_gpu = models
    assert on_gpu.runner._update.is_replaying and on_gpu.runner._act.is_replaying
    np.testing.assert_array_equal(on_gpu.replay_buffer.actions, on_cpu.replay_buffer.actions)
    assert th.equal(on_gpu.replay_buffer.ring.pixels.cpu(), on_cpu.replay_buffer.ring.pixels)
    for name, expected in on_cpu.q_net.state_dict().items():
        assert (on_gpu.q_net.state_dict()[name].cpu() - expected).norm() <= 0.02 * (expected - start[name]).norm() + 1e-6


@pytest.mark.gpu
def test_on_a_gpu_a_run_resumes_with_its_generator(tmp_path):
    overrides = {"learning_starts": 32, "buffer_size": 200, "policy_kwargs.encoder": "motion"}
    states = []
    for name, stops in (("whole", [120]), ("resumed", [80, 120])):
        for steps in stops:
            train("hybrid", PONG, tmp_path / name, steps=steps, overrides=overrides, device="cuda")
        states.append(th.cuda.get_rng_state())
    assert th.equal(*states)


@pytest.mark.gpu
def test_on_a_gpu_training_survives_a_capture_that_fails():
    """Reading a number back spoils a capture. The motion encoder then needs the generator."""
    options = SMALL | {"device": "cuda", "policy_kwargs": {"encoder": "motion"}}
    model = QuantumDQN("QuantumCnnPolicy", static_env(side=52), **options)
    model.q_net.register_forward_hook(lambda _module, _inputs, q: q + 0 * q.sum().item())
    with pytest.warns(UserWarning, match="CUDA graphs are off"):
        model.learn(120)
    assert model._n_updates == 22 and th.cuda.current_stream() == th.cuda.default_stream()
