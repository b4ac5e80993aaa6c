"""The recipe's target and loss, which are the same for either script's agent."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dqn_vec import only_legal
from dqn_vec_extras.rainbow.losses import log_policy, munchausen_bonus, quantile_losses, soft_value
from dqn_vec_extras.rainbow.replay import Sample
from dqn_vec_extras.rainbow.settings import AnyArgs


def of_actions(values: Tensor, actions: Tensor) -> Tensor:
    return values.gather(1, actions[:, None, None].expand(-1, 1, values.shape[2])).squeeze(1)


def changes_loss(args: AnyArgs) -> bool:
    return args.prioritized or args.quantile or args.munchausen


def beta_at(args: AnyArgs, step: int) -> float:
    """The power of the importance weights."""
    return args.priority_beta + (1 - args.priority_beta) * step / args.total_timesteps


def values_of(args: AnyArgs, network: Any, obs: Tensor) -> Tensor:
    """By row, action and quantile. Without --quantile, an action's one value is its Q-value."""
    return network.values(obs) if args.quantile else network(obs)[:, :, None]


def targets_of(args: AnyArgs, online: torch.nn.Module, target: torch.nn.Module, batch: Sample) -> Tensor:
    returns = batch.returns[:, None]
    next_values = values_of(args, target, batch.next_obs)
    next_q = online(batch.next_obs) if args.double_dqn else next_values.mean(2)
    if args.munchausen:
        temperature = args.munchausen_temperature
        log_pi = log_policy(target(batch.obs), batch.mask, temperature)
        returns = returns + munchausen_bonus(log_pi, batch.actions, temperature, args.munchausen_alpha)
        next_value = soft_value(next_values, log_policy(next_q, batch.next_mask, temperature), temperature)
    else:
        next_value = of_actions(next_values, only_legal(next_q, batch.next_mask).argmax(1))
    return returns + batch.discounts[:, None] * next_value


def rainbow_loss(
    args: AnyArgs, online: torch.nn.Module, target: torch.nn.Module, batch: Sample, beta: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    values = values_of(args, online, batch.obs)
    taken = of_actions(values, batch.actions)
    with torch.no_grad():
        q = taken.mean(1)
        targets = targets_of(args, online, target, batch)
        if args.action_gap and not args.munchausen:
            best = only_legal(values.mean(2), batch.mask).amax(1)
            targets = targets - args.action_gap * (best - q)[:, None]
    if args.quantile:
        losses = quantile_losses(taken, targets, args.huber, args.huber_delta)
    elif args.huber:
        losses = F.huber_loss(taken, targets, reduction="none", delta=args.huber_delta).squeeze(1)
    else:
        losses = F.mse_loss(taken, targets, reduction="none").squeeze(1)
    if batch.weights is not None:
        losses = losses * batch.weights**beta
    loss = losses.mean()
    return loss, {"losses/td_loss": loss.detach(), "losses/q_values": q, "losses/td_errors": targets.mean(1) - q}
