"""The learning rule, beside a plain learner that shares none of its code; and whether it learns."""

import copy
from collections import namedtuple

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_quantum import QuantumDQN
from tests.dqn.helpers import small

N_ENVS, STEPS = 2, 200
Step = namedtuple("Step", "observation action reward next_observation done timeout")


class Reference(BaseCallback):
    """It sees the games that the model plays, and keeps its own transitions, priorities, networks and optimizer."""

    def __init__(self, model, rate, head_rate):
        super().__init__()
        self.online, self.target = copy.deepcopy(model.q_net), copy.deepcopy(model.q_net)
        body = [p for name, p in self.online.named_parameters() if ".head." not in name]
        self.adam = th.optim.Adam([{"params": body}, {"params": self.online.q_net.head.parameters()}], eps=1e-3)
        self.rates, self.rng = (rate, head_rate), copy.deepcopy(model.replay_rng)
        self.history, self.priorities, self.fresh, self.losses = [], {}, 1.0, []

    def _on_step(self):
        model, step = self.model, self.locals
        row = []
        for env, info in enumerate(step["infos"]):
            after = info.get("terminal_observation", step["new_obs"][env]).copy()
            outcome = (float(step["rewards"][env]), after, step["dones"][env], info["TimeLimit.truncated"])
            row.append(Step(model._last_obs[env].copy(), step["actions"][env], *outcome))
        self.history.append(row)
        if self.num_timesteps % model.target_update_interval == 0:
            for old, new in zip(self.target.parameters(), self.online.parameters(), strict=True):
                old.data = (1 - model.tau) * old.data + model.tau * new.data
            for old, new in zip(self.target.buffers(), self.online.buffers(), strict=True):
                old.copy_(new)
        if self.num_timesteps % 4 == 0 and self.num_timesteps > model.learning_starts:
            self.update()
        return True

    def draw(self):
        """The batch as (time, env) pairs, and its importance weights. A ring of rows holds the latest steps."""
        model, length = self.model, self.model.buffer_size // N_ENVS
        times = {time % length: time for time in range(len(self.history))}
        kept = [(times[row], env) for row in range(len(times)) for env in range(N_ENVS)]
        if model.replay_buffer_class is ReplayBuffer:
            state = np.random.get_state()  # SB3's buffer is about to make the same draws
            rows, envs = (np.random.randint(0, high, size=model.batch_size) for high in (len(times), N_ENVS))
            np.random.set_state(state)
            return [kept[slot] for slot in rows * N_ENVS + envs], np.ones(model.batch_size)
        if not model.priority_exponent:
            return [kept[slot] for slot in self.rng.integers(len(kept), size=model.batch_size)], np.ones(model.batch_size)
        candidates = [kept[slot] for slot in self.rng.integers(len(kept), size=16 * model.batch_size)]
        priorities = np.array([self.priorities.get(candidate, self.fresh) for candidate in candidates])
        winners = np.argsort(self.rng.exponential(size=len(candidates)) / priorities)[: model.batch_size]
        weights = priorities[winners] ** -0.4
        return [candidates[winner] for winner in winners], weights / weights.mean()

    def follow(self, time, env, most):
        """The discounted rewards of up to ``most`` steps, the discount after them, and the last of them."""
        total, discount = 0.0, 1.0
        for row in self.history[time : time + most]:
            total, discount = total + discount * row[env].reward, discount * self.model.gamma
            if row[env].done:
                break
        return total, discount, row[env]

    @th.no_grad()
    def target_of(self, time, env):
        target, discount, last = self.follow(time, env, self.model.n_steps)
        if last.timeout or not last.done:
            after = th.tensor(last.next_observation[None] / 255, dtype=th.float32)
            values = self.target.q_net(self.target.features_extractor(after))[0]
            chooser = self.online.q_net(self.online.features_extractor(after))[0] if self.model.double_q else values
            if self.model.munchausen:  # equation 2 of Vieillard et al.: the mean of Q - tau ln(pi) under the policy
                policy = th.distributions.Categorical(logits=values / 0.03)
                target += discount * (policy.probs @ values + 0.03 * policy.entropy()).item()
            else:
                target += discount * values[chooser.argmax()].item()
        whole_return, _, last = self.follow(time, env, STEPS)
        return max(target, whole_return) if self.model.return_floor and last.done and not last.timeout else target

    def update(self):
        model, (batch, weights) = self.model, self.draw()
        steps = [self.history[time][env] for time, env in batch]
        targets = th.tensor([self.target_of(time, env) for time, env in batch])
        frames = th.tensor(np.array([step.observation for step in steps]) / 255, dtype=th.float32)
        q = self.online.q_net(self.online.train().features_extractor(frames))
        actions = th.tensor([step.action for step in steps])
        log_probabilities = th.distributions.Categorical(logits=q.detach() / 0.03).log_prob(actions)
        targets += model.munchausen * (0.03 * log_probabilities).clip(-1, 0)
        errors = q[range(len(steps)), actions] - targets
        losses = errors**2 if model.loss == "mse" else th.where(errors.abs() < 1, errors**2 / 2, errors.abs() - 0.5)
        loss = (losses * th.tensor(weights)).mean()

        for group, rate in zip(self.adam.param_groups, self.rates, strict=True):
            group["lr"] = rate * (1 - self.num_timesteps / (2 * STEPS))
        self.adam.zero_grad()
        loss.backward()
        th.nn.utils.clip_grad_norm_(self.online.parameters(), model.max_grad_norm)
        self.adam.step()

        priorities = (errors.detach().abs().numpy() + 1e-3) ** model.priority_exponent
        self.priorities |= dict(zip(batch, priorities, strict=True))
        self.fresh = priorities.max()
        self.losses.append(loss.item())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_steps": 3, "double_q": True},
        {"loss": "huber", "max_grad_norm": 0.1},
        {"tau": 0.5},
        {"munchausen": 0.9, "n_steps": 2},
        {"return_floor": True},
        {"priority_exponent": 0.7, "n_steps": 2},
        {"replay_buffer_class": ReplayBuffer},
        {"encoder": "compact"},  # whose mean image must reach the target network
    ],
    ids=str,
)
def test_the_learner_follows_the_reference(options):
    """Adam's epsilon is large, so that rounding does not grow."""
    options = {"gamma": 0.9, "learning_rate": lambda left: 1e-3 * (1 + left) / 2} | options
    network = {"encoder": options.pop("encoder", "nature"), "head_lr": 1e-2, "optimizer_kwargs": {"eps": 1e-3}}
    model = small(N_ENVS, policy_kwargs=network | {"latent_scale": 0.1}, **options)
    reference = Reference(model, 1e-3, 1e-2)
    model.learn(STEPS, reference)
    assert model._n_updates == len(reference.losses) == 42
    assert model.logger.name_to_value["train/loss"] == pytest.approx(reference.losses[-1], rel=1e-3)
    for name, expected in reference.online.state_dict().items():
        # On some processors, rounding puts a ReLU on the other side of 0, which moves the weights of one filter in 32.
        errors = (model.q_net.state_dict()[name] - expected).abs()
        assert errors.quantile(0.95) <= 5e-5 and errors.max() <= 1e-3, name
    th.testing.assert_close(model.q_net_target.state_dict(), reference.target.state_dict(), atol=5e-5, rtol=0)


class Corridor(gym.Env):
    """A bright square in one of four places. A step right from the last is rewarded, and a step left ends the game."""

    observation_space, action_space = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8), gym.spaces.Discrete(2)

    def screen(self):
        screen = np.zeros((36, 36, 1), np.uint8)
        screen[12:20, 8 * self.place : 8 * self.place + 8] = 255
        return screen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(4))
        return self.screen(), {}

    def step(self, action):
        won = action == 1 and self.place == 3
        self.place = min(self.place + int(action), 3)
        return self.screen(), float(won), bool(won or action == 0), False, {}


def test_it_learns_the_true_values_from_pixels():
    """The first place is three steps from the reward, so its value arrives only through copies of the target network."""
    env = VecFrameStack(make_vec_env(Corridor, 4), 1)
    options = {"learning_starts": 100, "batch_size": 32, "target_update_interval": 200, "exploration_final_eps": 1}
    model = QuantumDQN("QuantumCnnPolicy", env, 1e-3, 2_000, gamma=0.8, seed=0, device="cpu", **options).learn(2_000)
    corridor, screens = Corridor(), []
    for corridor.place in range(4):
        screens.append(corridor.screen())
    q = model.q_net(model.policy.obs_to_tensor(np.array(screens))[0]).detach()
    np.testing.assert_allclose(q, [[0, 0.8**3], [0, 0.8**2], [0, 0.8], [0, 1]], atol=0.03)
    assert evaluate_policy(model, env, 8)[0] == 1


@pytest.mark.parametrize("other", ["double_q", "return_floor"])
def test_munchausen_refuses_the_options_that_it_would_clash_with(other):
    with pytest.raises(ValueError, match=f"{other} would .* set munchausen to 0"):
        small(munchausen=0.9, **{other: True})
