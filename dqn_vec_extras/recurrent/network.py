"""The script's hidden layers, then an LSTM that also sees the last action, then the Q-values."""

from typing import Any

import torch
from torch import Tensor, nn

import dqn_vec
from dqn_vec_extras.recurrent.settings import Args

NO_ACTION = -1  # the last action at an episode's start


class QNetwork(nn.Module):
    """A state is one row for each env: the LSTM's output and its cell, end to end."""

    def __init__(self, args: Args, obs_shape: tuple[int, ...], num_actions: int) -> None:
        super().__init__()
        self.num_actions = num_actions
        size = args.memory_size
        self.encoder = dqn_vec.QNetwork(args, obs_shape, num_actions)
        dropped: Any = self.encoder.network.pop(-1)  # its last layer, whose inputs the LSTM gets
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
        features = self.encoder(obs.flatten(0, 1)).unflatten(0, obs.shape[:2])
        one_hot = last_actions.unsqueeze(2) == torch.arange(self.num_actions, device=obs.device)  # NO_ACTION has no 1
        inputs = torch.cat([features, one_hot.float()], dim=2)
        output, cell = (half.contiguous() for half in state.unsqueeze(0).chunk(2, dim=2))
        outputs, (output, cell) = self.lstm(inputs, (output, cell))
        return self.head(outputs), torch.cat([output, cell], dim=-1).reshape(-1, 2 * self.lstm.hidden_size)

    def step(self, obs: Tensor, last_action: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The same for a single step, [batch, ...]."""
        q_values, state = self(obs.unsqueeze(1), last_action.unsqueeze(1), state)
        return q_values[:, 0], state
