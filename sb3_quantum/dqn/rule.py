"""The learning rule. Every buffer and every device goes through ``td_loss`` and ``update``."""

import math

import torch as th
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_quantum.dqn.batch import Batch
from sb3_quantum.dqn.options import LOSSES, LearnerOptions

# Munchausen targets, with the values of Vieillard et al. (arXiv:2007.14430). They suit rewards of about 1.
TEMPERATURE = 0.03
MIN_BONUS = -1.0


def td_loss(policy: DQNPolicy, batch: Batch, options: LearnerOptions) -> tuple[th.Tensor, th.Tensor]:
    """Compute the temporal-difference loss of a batch.

    :param policy: holds the online and the target network.
    :param batch: the transitions, as ``Batch.ready`` gives them.
    :param options: they choose the loss and the kind of target.
    :return: the mean loss, and each transition's temporal-difference error ``(B, 1)``.
    """
    with th.no_grad():
        next_values = _next_values(policy, batch, options)  # (B, 1)

    actions = batch.actions.long()
    q = policy.q_net(batch.observations)  # (B, n_actions)
    q_taken = q.gather(1, actions)

    # The n-step target, (B, 1).
    targets = batch.rewards + (1 - batch.dones) * batch.discounts * next_values
    if options.munchausen:
        # The reward falls by the log-probability of the action, under a softmax of the online network's values.
        log_policy = TEMPERATURE * th.log_softmax(q.detach() / TEMPERATURE, dim=1)
        targets = targets + options.munchausen * log_policy.gather(1, actions).clamp(min=MIN_BONUS)
    if batch.floors is not None:
        targets = targets.maximum(batch.floors)

    losses = LOSSES[options.loss](q_taken, targets, reduction="none")
    if batch.importance is not None:
        losses = losses * batch.importance
    return losses.mean(), q_taken.detach() - targets


def _next_values(policy: DQNPolicy, batch: Batch, options: LearnerOptions) -> th.Tensor:
    """The target network's value ``(B, 1)`` of each next state."""
    next_q = policy.q_net_target(batch.next_observations) if batch.next_target_q is None else batch.next_target_q
    if options.munchausen:  # a soft maximum
        return TEMPERATURE * th.logsumexp(next_q / TEMPERATURE, dim=1, keepdim=True)
    if options.double_q:  # the value of the online network's best action
        return next_q.gather(1, policy.q_net(batch.next_observations).argmax(dim=1, keepdim=True))
    return next_q.amax(dim=1, keepdim=True)


def update(policy: DQNPolicy, batch: Batch, options: LearnerOptions, max_grad_norm: float) -> tuple[th.Tensor, th.Tensor]:
    """Take one step of the optimizer on :func:`td_loss`. Nothing here waits for a GPU, so a CUDA graph can record it.

    :param policy: holds the networks and the optimizer.
    :param batch: the transitions, as ``Batch.ready`` gives them.
    :param options: they choose the loss and the kind of target.
    :param max_grad_norm: the norm to which the gradient is clipped, or infinity.
    :return: the loss before the step, which the caller must check to be finite, and the errors ``(B, 1)``.
    """
    loss, errors = td_loss(policy, batch, options)
    if loss.is_cpu and not math.isfinite(loss.item()):  # here it costs nothing to spare the weights
        return loss.detach(), errors

    policy.optimizer.zero_grad()
    loss.backward()
    if math.isfinite(max_grad_norm):
        th.nn.utils.clip_grad_norm_(policy.q_net.parameters(), max_grad_norm)
    policy.optimizer.step()
    return loss.detach(), errors
