"""What the two networks make of a batch, in one form for single transitions and for windows."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from dqn_vec_extras._agent.heads import WithHead
from dqn_vec_extras.parts.categorical import Atoms
from dqn_vec_extras.parts.recurrent import NO_ACTION


class Estimates(NamedTuple):
    """By transition and action, and the first two also by quantile. Without --quantile there is one of those."""

    values: Tensor  # the online network's, with gradients
    next_values: Tensor  # the target network's, at the observation that the return leads to
    next_q: Tensor  # by which the next action is chosen
    target_q: Tensor | None  # the target network's at the first observation, for --munchausen
    logits: Tensor | None  # with --categorical, by atom. They then have the gradients, in place of `values`


def outputs_of(args: Any, network: Any, obs: Tensor) -> Tensor:
    return network.rainbow(obs) if args.quantile or args.categorical else network(obs)[:, :, None]


def values_in(args: Any, outputs: Tensor) -> Tensor:
    return Atoms.of(args).mean(outputs.detach()).unsqueeze(-1) if args.categorical else outputs


def of_transitions(args: Any, online: Any, target: Any, batch: Any) -> Estimates:
    outputs = outputs_of(args, online, batch.obs)
    with torch.no_grad():
        next_values = values_in(args, outputs_of(args, target, batch.next_obs))
        next_q = online(batch.next_obs) if args.double_dqn else next_values.mean(2)
        target_q = target(batch.obs) if args.munchausen else None
    return Estimates(values_in(args, outputs), next_values, next_q, target_q, outputs if args.categorical else None)


def unroll(args: Any, network: Any, batch: Any) -> Tensor:
    """By window, step from its start on, action, and quantile or atom."""
    recurrent = network.rainbow if isinstance(network, WithHead) else network
    burn_in = args.burn_in
    state = batch.state
    if burn_in:
        with torch.no_grad():
            _, state = recurrent(batch.obs[:, :burn_in], batch.last_actions[:, :burn_in], state)
        # Before a window that begins its episode there is only padding.
        begins_episode = batch.last_actions[:, burn_in].reshape(len(state), -1)[:, :1] == NO_ACTION
        state = state.masked_fill(begins_episode, 0)
    values, _ = recurrent(batch.obs[:, burn_in:], batch.last_actions[:, burn_in:], state)
    return values if isinstance(network, WithHead) else values.unsqueeze(3)


def of_windows(args: Any, online: Any, target: Any, batch: Any) -> Estimates:
    """Each step of each window is a transition."""
    outputs = unroll(args, online, batch)
    values = values_in(args, outputs)
    logits = outputs[:, : args.window].flatten(0, 1) if args.categorical else None
    with torch.no_grad():
        target_values = values_in(args, unroll(args, target, batch))
        next_steps = batch.next_steps[:, :, None, None].expand(-1, -1, *values.shape[2:])
        next_values = target_values.gather(1, next_steps).flatten(0, 1)
        chooser = values.gather(1, next_steps).flatten(0, 1) if args.double_dqn else next_values
        target_q = target_values[:, : args.window].flatten(0, 1).mean(2) if args.munchausen else None
        next_q = chooser.mean(2)
    return Estimates(values[:, : args.window].flatten(0, 1), next_values, next_q, target_q, logits)
