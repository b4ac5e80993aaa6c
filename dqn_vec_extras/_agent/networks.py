"""Putting a Q-network together: what reads the observation, then any memory, then any head."""

import math
from typing import Any, cast

import gymnasium as gym
from torch import nn

import dqn_vec
from dqn_vec_extras._agent.heads import WithHead
from dqn_vec_extras._common.room import WEIGHT_COPIES, check_fits
from dqn_vec_extras.parts.categorical import Atoms, CategoricalLayer
from dqn_vec_extras.parts.conv_norm import add_channel_norms
from dqn_vec_extras.parts.multi_input import MultiInputNetwork
from dqn_vec_extras.parts.own_network import OwnNetwork, with_own_module
from dqn_vec_extras.parts.recurrent import RecurrentNetwork
from dqn_vec_runtime import UserError, refuse_idle
from dqn_vec_runtime.public.envs import is_image, parts_of

LOSS_COPIES = 6  # of the quantile loss's table of comparisons, at the peak of an update
FLOATS_A_UNIT = 16  # roughly, for each step of an update: an LSTM's gates and states, and their gradients


def observed_parts(envs: Any) -> list[gym.Space]:
    """In the order in which they lie in a flat observation."""
    return [part for _, part in parts_of(envs.vector.metadata["observation_space"])]


def branch_sizes(args: Any, envs: Any) -> list[int]:
    return envs.vector.single_action_space.nvec.tolist() if args.branching else []


def make_reader(args: Any, envs: Any) -> nn.Module:
    metadata = envs.vector.metadata
    action_space = metadata.get("action_space", envs.vector.single_action_space)
    has_own_module = args.encoder or args.network
    if args.atari:
        import dqn_vec_atari

        shape = (1, *envs.obs_shape[1:]) if args.recurrent else envs.obs_shape
        network = dqn_vec_atari.QNetwork(args, shape, envs.num_actions)
        return with_own_module(args, network, shape, action_space) if has_own_module else network
    if has_own_module:
        return OwnNetwork(args, metadata["observation_space"], action_space, envs.num_actions)
    if args.multi_input:
        return MultiInputNetwork(args, observed_parts(envs), envs.num_actions)
    return dqn_vec.QNetwork(args, envs.obs_shape, envs.num_actions)


def make_playing_network(args: Any, envs: Any) -> nn.Module:
    """Without the head, which a saved model has folded into its last layer."""
    reader = make_reader(args, envs)
    if args.conv_norm:
        normalize_convolutions(reader)
    network = RecurrentNetwork(args, reader) if args.recurrent else reader
    if args.categorical:
        layers = cast(Any, network.head if args.recurrent else network.network)
        layers[-1] = CategoricalLayer(layers[-1].in_features, envs.num_actions, Atoms.of(args))
    return network


def normalize_convolutions(reader: nn.Module) -> None:
    stacks = [layers for layers in reader.modules() if isinstance(layers, nn.Sequential)]
    if not sum(map(add_channel_norms, stacks)):
        way = "it is for --conv-channels, the images of --multi-input, and Atari's network"
        raise UserError(f"--conv-norm has no effect, since this network has no convolutions; {way}")


def make_network(args: Any, envs: Any) -> Any:
    check_room(args, envs)
    if args.multi_input:
        refuse_unused_sizes(args, observed_parts(envs))
    network = make_playing_network(args, envs)
    has_head = args.dueling or args.quantile or args.categorical or args.noisy
    return WithHead(args, network, branch_sizes(args, envs)) if has_head else network


def refuse_unused_sizes(args: Any, parts: list[gym.Space]) -> None:
    if not any(map(is_image, parts)):
        refuse_idle(args, ("image_channels", "image_features"), "env_id", f"on {args.env_id}, which shows no image")
    if all(map(is_image, parts)):
        refuse_idle(args, ("vector_features",), "env_id", f"on {args.env_id}, which shows only images")


def check_room(args: Any, envs: Any) -> None:
    device = dqn_vec.choose_device(args)
    rows = args.batch_size
    if args.recurrent:
        size = args.memory_size
        check_fits(
            2 * size * args.buffer_size, f"the states of --memory-size {size} for --buffer-size {args.buffer_size}"
        )
        rows *= args.burn_in + args.window + args.n_step
        update = rows * (math.prod(envs.obs_shape) + 3 * sum(args.hidden_sizes) + FLOATS_A_UNIT * size)
        cause = f"--batch-size {args.batch_size} with --window {args.window} and --memory-size {size}"
        check_fits(update + WEIGHT_COPIES * 5 * size**2, cause, device)
    inputs = args.hidden_sizes[-1] if args.hidden_sizes else math.prod(envs.obs_shape)
    if args.categorical:
        outputs = envs.num_actions * args.num_atoms
        cause = f"--num-atoms {args.num_atoms} with --batch-size {args.batch_size}"
        check_fits((WEIGHT_COPIES * inputs + LOSS_COPIES * rows) * outputs, cause, device)
    if args.quantile:
        outputs = envs.num_actions * args.num_quantiles
        update = LOSS_COPIES * rows * (args.num_quantiles**2 + outputs)
        cause = f"--num-quantiles {args.num_quantiles} with --batch-size {args.batch_size}"
        check_fits(WEIGHT_COPIES * inputs * outputs + update, cause, device)
