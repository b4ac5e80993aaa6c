"""--encoder and --network: a module of the user's, which gets observations as Stable-Baselines3 would give them."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from dqn_vec import RunningNorm, dense_layers
from dqn_vec_extras._common.named_code import build_named
from dqn_vec_runtime import UserError, briefly
from dqn_vec_runtime.public.envs import where_raised
from dqn_vec_runtime.public.runs import preserved_modes
from dqn_vec_runtime.public.system import preserved_globals

TRIAL_ROWS = (7, 1)


def is_picture(space: Any) -> bool:
    """By SB3's rule."""
    is_bytes = isinstance(space, gym.spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8
    return is_bytes and bool((space.low == 0).all() and (space.high == 255).all())


def axes_of(picture: gym.spaces.Box) -> tuple[int, ...]:
    """The order that puts its channels first."""
    return (0, 1, 2) if np.argmin(picture.shape) == 0 else (2, 0, 1)


def as_shown(space: Any) -> gym.Space:
    """The space of what the module gets."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(key, as_shown(part)) for key, part in space.items()])
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple(map(as_shown, space))
    if is_picture(space):
        return gym.spaces.Box(0, 255, [space.shape[axis] for axis in axes_of(space)], np.uint8)
    return space


class Unflatten:
    """From flat rows to the structure of a space. Discrete parts stay one-hot, and pictures go from 0 to 1."""

    def __init__(self, space: Any) -> None:
        self.space = space
        self.is_dict = isinstance(space, gym.spaces.Dict)
        inner = space.values() if self.is_dict else space if isinstance(space, gym.spaces.Tuple) else ()
        self.parts = [Unflatten(part) for part in inner]
        self.size = gym.spaces.flatdim(space)
        self.picture_axes = [0, *(axis + 1 for axis in axes_of(space))] if is_picture(space) else None

    def __call__(self, raw: Tensor, scaled: Tensor) -> Any:
        """`scaled` has the same rows after --normalize-obs, which is for a `Box` that is no picture."""
        if self.parts:
            sizes = [part.size for part in self.parts]
            pieces = zip(self.parts, raw.split(sizes, 1), scaled.split(sizes, 1), strict=True)
            inner = tuple(part(*columns) for part, *columns in pieces)
            return dict(zip(self.space, inner, strict=True)) if self.is_dict else inner
        if self.picture_axes:
            return raw.reshape(-1, *self.space.shape).permute(self.picture_axes).contiguous() / 255
        values = (scaled if isinstance(self.space, gym.spaces.Box) else raw).clone()  # the module may write to them
        is_array = isinstance(self.space, gym.spaces.Box | gym.spaces.MultiBinary)
        return values.reshape(-1, *self.space.shape) if is_array else values


class OwnModule(nn.Module):
    """As in SB3, dropout and batch norm are in training mode only where gradients are taken."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, obs: Any) -> Tensor:
        if torch.is_grad_enabled() or not self.training:
            return self.module(obs)
        with preserved_modes(self.module):
            return self.module.eval()(obs)


def build_module(
    args: Any, space: gym.Space, action_space: gym.Space, example: Callable, outputs: int
) -> tuple[Any, int]:
    """The user's module, and the width of what it gives. It is tried on `example(rows)`."""
    option, text = ("--encoder", args.encoder) if args.encoder else ("--network", args.network)
    module = build_named(option, text, *([space] if args.encoder else [space, action_space]))
    if not isinstance(module, nn.Module):
        raise UserError(f"{option} {text} gave {briefly(module)}; it must be a torch.nn.Module")
    module = OwnModule(module)
    for rows in TRIAL_ROWS:
        try:
            with preserved_globals(), torch.no_grad():
                result = module(example(rows))
        except (RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise UserError(f"{option} {text} fails on a batch of {space}: {where_raised(error)}") from None
        shape = list(result.shape) if isinstance(result, Tensor) else briefly(result)
        is_table = isinstance(result, Tensor) and result.ndim == 2 and len(result) == rows
        if not is_table or (args.network and result.shape[1] != outputs):
            wanted = f"[{rows}, {'features' if args.encoder else outputs}]"
            raise UserError(f"{option} {text} gives {shape} for a batch of {rows}; it must give {wanted}")
    if args.network and not any(param.requires_grad for param in module.parameters()):
        raise UserError(f"{option} {text} has no weights to learn; keep its layers in attributes or a ModuleList")
    return module, result.shape[1]


class OwnNetwork(nn.Module):
    """With --encoder, the dense layers follow the module. With --network, nothing does."""

    def __init__(self, args: Any, space: gym.Space, action_space: gym.Space, num_actions: int) -> None:
        super().__init__()
        self.num_actions = num_actions
        self.unflatten = Unflatten(space)
        self.norm = RunningNorm((self.unflatten.size,), min_var=1e-8) if args.normalize_obs else None
        self.own, features = build_module(args, as_shown(space), action_space, self.example, num_actions)
        self.network = nn.Sequential(*dense_layers(args, features, num_actions) if args.encoder else ())

    def example(self, rows: int) -> Any:
        ones = torch.ones(rows, self.unflatten.size)
        return self.unflatten(ones, ones)

    def forward(self, obs: Tensor) -> Tensor:
        return self.network(self.own(self.unflatten(obs, self.norm(obs) if self.norm else obs)))


def with_own_module(args: Any, atari_network: Any, obs_shape: tuple[int, ...], action_space: gym.Space) -> nn.Module:
    """The Atari script's network still scales and shifts the frames, and the module takes the place of its layers."""
    outputs = atari_network.num_actions
    space = gym.spaces.Box(0, 255, obs_shape, np.uint8)
    module, features = build_module(args, space, action_space, lambda rows: torch.ones(rows, *obs_shape), outputs)
    rest = dense_layers(args, features, outputs) if args.encoder else []
    atari_network.network = nn.Sequential(module, *rest)
    return atari_network
