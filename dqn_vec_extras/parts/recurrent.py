"""A memory: an LSTM after the hidden layers, which also sees the last action, and then the Q-values.

It learns from windows of consecutive steps, with stored state and burn-in (Kapturowski et al., "Recurrent experience
replay in distributed reinforcement learning").
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import dqn_vec
from dqn_vec import send
from dqn_vec_extras.parts import AnyAgent

NO_ACTION = -1  # the last action at an episode's start


class RecurrentNetwork(nn.Module):
    """A state is one row for each env: the LSTM's output and its cell, end to end."""

    def __init__(self, args: Any, encoder: Any) -> None:
        """`encoder` is a Q-network, which loses its last layer. On Atari it reads one frame, and no stack."""
        super().__init__()
        self.num_actions = num_actions = encoder.num_actions
        self.reads_frames = args.atari
        size = args.memory_size
        self.encoder = encoder
        dropped = encoder.network.pop(-1)
        self.lstm: Any = nn.LSTM(dropped.in_features + num_actions, size, batch_first=True)
        hidden = [nn.Linear(size, size), *dqn_vec.activation(args, (size,))]
        self.head = nn.Sequential(*hidden, nn.Linear(size, num_actions))
        # As torch starts it, a cell forgets half at each step. These keep a value for spans of up to a window
        # (Tallec and Ollivier, "Can recurrent neural networks warp time?").
        input_bias, forget_bias, _, _ = self.lstm.get_parameter("bias_hh_l0").detach().chunk(4)
        forget_bias.uniform_(1, args.window).log_()
        input_bias.copy_(-forget_bias)

    @property
    def norm(self) -> dqn_vec.RunningNorm | None:
        return self.encoder.norm

    def initial_state(self, count: int) -> Tensor:
        return self.lstm.weight_hh_l0.new_zeros(count, 2 * self.lstm.hidden_size)

    def forward(self, obs: Tensor, last_actions: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """For sequences, [batch, steps, ...]: the Q-values at each step, and the state after the last."""
        rows = obs.flatten(0, 1)
        features = self.encoder(rows.unsqueeze(1) if self.reads_frames else rows).unflatten(0, obs.shape[:2])
        one_hot = last_actions.unsqueeze(-1) == torch.arange(self.num_actions, device=obs.device)  # NO_ACTION has no 1
        played = one_hot.float() if last_actions.ndim == 2 else one_hot.float().sum(2)  # an action may have parts
        output, cell = (half.contiguous() for half in state.unsqueeze(0).chunk(2, dim=2))
        outputs, (output, cell) = self.lstm(torch.cat([features, played], dim=2), (output, cell))
        return self.head(outputs), torch.cat([output, cell], dim=-1).reshape(-1, 2 * self.lstm.hidden_size)

    def step(self, obs: Tensor, last_action: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The same for a single step, [batch, ...]. Of a stack of frames, it reads the newest."""
        is_stack = self.reads_frames and obs.ndim == 4
        q_values, state = self(obs[:, -1:] if is_stack else obs.unsqueeze(1), last_action.unsqueeze(1), state)
        return q_values[:, 0], state


class Remembering(AnyAgent):
    """Choosing an action leaves the state as it is. `remember` moves it on, once the action has been played."""

    args: Any
    q_network: Any

    def begin(self, num_envs: int) -> None:
        """Give each of that many envs an empty memory."""
        self.state = self.q_network.initial_state(num_envs)
        self.previous_actions = np.full((num_envs, *self.last_actions.shape[1:]), NO_ACTION, np.int64)

    @torch.no_grad()
    def q_values(self, obs: Tensor) -> Tensor:
        return self.q_network.step(obs, send(self.previous_actions, self.device), self.state)[0]

    @torch.no_grad()
    def remember(self, obs: np.ndarray, actions: np.ndarray) -> None:
        previous = send(self.previous_actions, self.device)
        _, self.state = self.q_network.step(send(obs, self.device), previous, self.state)
        self.previous_actions = actions

    def forget(self, envs: np.ndarray) -> None:
        """For the envs in this mask, whose episodes have ended."""
        self.state = self.state.masked_fill(send(envs[:, None], self.device), 0)
        self.previous_actions = self.previous_actions.copy()
        self.previous_actions[envs] = NO_ACTION

    def observe(self, obs: np.ndarray) -> None:
        super().observe(obs[:, -1:] if self.args.atari else obs)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"state": self.state, "previous_actions": self.previous_actions.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.state = state["state"].to(self.device, copy=True)
        self.previous_actions = np.array(state["previous_actions"], np.int64)
