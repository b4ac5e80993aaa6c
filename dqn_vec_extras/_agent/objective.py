"""The target and the loss, with whichever parts are chosen."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dqn_vec import only_legal
from dqn_vec_extras._agent import estimates
from dqn_vec_extras._agent.estimates import Estimates
from dqn_vec_extras.parts.branching import OneChoice
from dqn_vec_extras.parts.categorical import Atoms
from dqn_vec_extras.parts.munchausen import log_policy, munchausen_bonus, soft_value
from dqn_vec_extras.parts.quantile import quantile_losses

LARGEST_ERRORS_SHARE = 0.9  # in a window's priority, of which the rest is its mean error, as in R2D2


class Steps(NamedTuple):
    """What the loss needs of a batch besides its observations."""

    actions: Tensor
    returns: Tensor
    discounts: Tensor
    next_mask: Tensor | None
    mask: Tensor | None


def changes_loss(args: Any) -> bool:
    has_own_loss = args.prioritized or args.quantile or args.categorical or args.munchausen
    return has_own_loss or args.branching or args.recurrent or args.average_target


def of_actions(values: Tensor, actions: Tensor) -> Tensor:
    return values.gather(1, actions[:, None, None].expand(-1, 1, values.shape[2])).squeeze(1)


def targets_of(args: Any, choice: OneChoice, seen: Estimates, steps: Steps) -> Tensor:
    """By transition and quantile."""
    returns = steps.returns[:, None]
    next_values = choice.split(seen.next_values)
    next_q = choice.split(seen.next_q)
    next_mask = choice.split_mask(steps.next_mask, len(returns))
    if seen.target_q is None:
        next_value = of_actions(next_values, only_legal(next_q, next_mask).argmax(1))
    else:
        temperature = args.munchausen_temperature
        log_pi = log_policy(choice.split(seen.target_q), choice.split_mask(steps.mask, len(returns)), temperature)
        bonus = munchausen_bonus(log_pi, choice.split_actions(steps.actions), temperature, args.munchausen_alpha)
        returns = returns + choice.join(bonus)
        next_value = soft_value(next_values, log_policy(next_q, next_mask, temperature), temperature)
    return returns + steps.discounts[:, None] * choice.join(next_value)


def td_losses(args: Any, choice: OneChoice, seen: Estimates, steps: Steps) -> tuple[Tensor, Tensor, Tensor]:
    """Each transition's loss, Q-value and TD error."""
    values = choice.split(seen.values)
    taken = choice.join(of_actions(values, choice.split_actions(steps.actions)))
    with torch.no_grad():
        q = taken.mean(1)
        targets = targets_of(args, choice, seen, steps)
        if args.action_gap and not args.munchausen:
            best = only_legal(values.mean(2), choice.split_mask(steps.mask, len(q))).amax(1)
            targets = targets - args.action_gap * (choice.join(best) - q)[:, None]
    if seen.logits is not None:  # with --branching, each part learns the whole action's target
        logits = of_actions(choice.split(seen.logits), choice.split_actions(steps.actions))
        histograms = Atoms.of(args).histogram(targets.squeeze(1))
        losses = -(histograms * choice.join(logits.log_softmax(1))).sum(1)
    elif args.quantile:
        losses = quantile_losses(taken, targets, args.huber, args.huber_delta)
    elif args.huber:
        losses = F.huber_loss(taken, targets, reduction="none", delta=args.huber_delta).squeeze(1)
    else:
        losses = F.mse_loss(taken, targets, reduction="none").squeeze(1)
    return losses, q, targets.mean(1) - q


def loss_of_transitions(agent: Any, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
    seen = estimates.of_transitions(agent.args, agent.online, agent.target_network, batch)
    steps = Steps(*(getattr(batch, name) for name in Steps._fields))
    losses, q, errors = td_losses(agent.args, agent.choice, seen, steps)
    if agent.args.prioritized:
        losses = losses * batch.weights**agent.beta
    loss = losses.mean()
    return loss, {"losses/td_loss": loss.detach(), "losses/q_values": q, "losses/td_errors": errors}


def loss_of_windows(agent: Any, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
    seen = estimates.of_windows(agent.args, agent.online, agent.target_network, batch)
    columns = (getattr(batch, name) for name in Steps._fields)
    flat: Any = (column if column is None else column.flatten(0, 1) for column in columns)
    steps = Steps(*flat)
    results = td_losses(agent.args, agent.choice, seen, steps)
    losses, q, errors = (result.view_as(batch.is_real).where(batch.is_real, 0) for result in results)
    count = batch.is_real.sum()
    if agent.args.prioritized:  # which needs one error for each window
        losses = losses * batch.weights[:, None] ** agent.beta
        mean_sizes = errors.abs().sum(1) / batch.is_real.sum(1)
        errors = mean_sizes.lerp(errors.abs().amax(1), LARGEST_ERRORS_SHARE)
    else:
        errors = errors.sum() / count
    loss = losses.sum() / count
    return loss, {"losses/td_loss": loss.detach(), "losses/q_values": q.sum() / count, "losses/td_errors": errors}
