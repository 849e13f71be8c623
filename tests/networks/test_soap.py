import pytest
import torch as th

import sb3_quantum as sq
from sb3_quantum.networks import soap
from sb3_quantum.networks.soap import Soap
from tests.helpers import static_env, train


def descend(kind, start, loss, steps, **options):
    parameter = th.nn.Parameter(start.clone())
    optimizer = kind([parameter], lr=0.02, betas=(0.9, 0.99), **options)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(parameter).backward()
        optimizer.step()
    return parameter.detach(), optimizer.state[parameter]


def test_a_vector_moves_as_under_adam(monkeypatch):
    monkeypatch.setattr(soap, "WARM_UP", 1)
    ours, adams = (descend(kind, th.linspace(-2, 3, 7), lambda p: p.cos().sum(), 60)[0] for kind in (Soap, th.optim.Adam))
    th.testing.assert_close(ours, adams)


@pytest.mark.parametrize("seed", range(3))
def test_correlated_inputs_slow_adam_but_not_soap(seed):
    th.manual_seed(seed)
    inputs = th.linalg.qr(th.randn(20, 20)).Q * th.logspace(0, -2.5, 20)
    answer = th.randn(8, 20)
    ours, adams = (
        (descend(kind, th.zeros(8, 20), lambda p: ((p - answer) @ inputs).square().sum(), 600)[0] - answer).norm()
        for kind in (Soap, th.optim.Adam)
    )
    assert ours < adams / 5


def test_capturable_steps_are_the_plain_ones():
    start, answer = th.randn(2, 4, 3, dtype=th.float64)
    expected = descend(Soap, start, lambda p: (p - answer).cosh().sum(), 110)[0]
    parameter = th.nn.Parameter(start)
    optimizer = Soap([parameter])
    for _ in range(110):
        optimizer.zero_grad()
        (parameter - answer).cosh().sum().backward()
        capturable = not optimizer.refreshes_next()
        optimizer.param_groups[0] |= {"capturable": capturable, "lr": th.tensor(0.02) if capturable else 0.02}
        optimizer.step()
        optimizer.state[parameter]["step"] = th.as_tensor(optimizer.state[parameter]["step"])
    th.testing.assert_close(parameter.detach(), expected, atol=1e-4, rtol=0)


def test_the_bases_become_the_eigenvectors():
    th.manual_seed(0)
    left, right = th.linalg.qr(th.randn(3, 3)).Q, th.linalg.qr(th.randn(6, 3)).Q
    gradient = left * th.tensor([4.0, 2, 1]) @ right.T
    state = descend(Soap, th.zeros(3, 6), lambda p: (p * gradient).sum(), 200)[1]
    for basis, expected in zip(state["bases"], (left, right), strict=True):
        th.testing.assert_close((basis[:, :3].T @ expected).abs(), th.eye(3), atol=1e-2, rtol=0)


@pytest.mark.parametrize(
    ("shape", "sides"), [((3, 1568), [3, 49, 32]), ((2, 1009), [2, 0, 1]), ((700, 2, 3, 3), [28, 25, 18]), ((), [])]
)
def test_long_axes_and_gradients_of_zero(shape, sides):
    th.manual_seed(0)
    start = th.randn(shape)
    end, state = descend(Soap, start, lambda p: p.square().sum(), 55)
    assert [len(basis) for basis in state["bases"]] == sides and end.norm() < start.norm()
    assert th.equal(descend(Soap, start, lambda p: 0 * p.sum(), 55)[0], start)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer_class": "sopa"}, "Did you mean 'soap'"),
        ({"optimizer_class": "soap", "optimizer_kwargs": {"betas": [0.9, 1]}}, "betas"),
        ({"optimizer_class": "soap", "optimizer_kwargs": {"eps": 0}}, "eps"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        sq.QuantumDQN("QuantumCnnPolicy", static_env(), buffer_size=10, policy_kwargs=options)


@pytest.mark.parametrize(
    ("policy_kwargs", "kind"),
    [
        ({"optimizer_class": "Soap", "optimizer_kwargs": {"eps": 0.01}}, Soap),
        ("dict(optimizer_class=__import__('torch').optim.RMSprop, optimizer_kwargs=dict(eps=0.01))", th.optim.RMSprop),
    ],
)
def test_a_loaded_run_and_its_export_keep_the_optimizer(policy_kwargs, kind, tmp_path):
    train("mlp_dqn", "CartPole-v1", tmp_path / "run", steps=16, overrides={"policy_kwargs": policy_kwargs})
    model = sq.load_agent(tmp_path / "run")
    sq.export_agent(model, tmp_path / "agent", episodes=0, bare=True)
    for optimizer in (model.policy.optimizer, sq.load_agent(tmp_path / "agent").policy.optimizer):
        assert isinstance(optimizer, kind) and optimizer.defaults["eps"] == 0.01


def test_a_wide_convolution_is_turned_along_its_filters_channels_and_window():
    weight = th.nn.Parameter(th.randn(8, 64, 5, 5))
    weight.grad = th.randn_like(weight)
    optimizer = Soap([weight])
    optimizer.step()
    assert [len(basis) for basis in optimizer.state[weight]["bases"]] == [8, 64, 25]
