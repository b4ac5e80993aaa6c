"""Each of Rainbow's parts, against an answer that is known without it."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dqn_vec_extras.parts.dueling import dueling
from dqn_vec_extras.parts.munchausen import log_policy, munchausen_bonus, soft_value
from dqn_vec_extras.parts.noisy import NoisyLinear
from dqn_vec_extras.parts.prioritized import Priorities
from dqn_vec_extras.parts.quantile import quantile_losses


def test_dueling_centres_the_advantages_on_the_value():
    assert dueling(torch.tensor([[10.0], [1], [2], [6]])).flatten().tolist() == [8, 9, 13]
    assert dueling(torch.tensor([[10.0], [1], [3], [6], [8]]), [2, 2]).flatten().tolist() == [9, 11, 9, 11]


def test_noise_has_the_known_variance_in_each_row_and_eval_removes_it():
    """A factor sign(x) sqrt|x| of a normal x has the mean 0 and the variance E|x| = sqrt(2 / pi)."""
    torch.manual_seed(0)
    layer, inputs, factor = NoisyLinear(4, 1, scale=0.5), torch.tensor([[1.0, 2, 0, -2]]), math.sqrt(2 / math.pi)
    noisy = layer(inputs.expand(100_000, 4))
    assert noisy.var().item() == pytest.approx(0.25**2 * (9 * factor + 1) * factor, rel=0.03)
    assert layer.eval()(inputs).item() == pytest.approx((inputs @ layer.weight.T + layer.bias).item())
    assert noisy.mean().item() == pytest.approx(layer(inputs).item(), abs=0.01)


def test_sampling_frequencies_and_importance_weights():
    priorities, slots = Priorities(2000, alpha=0.5), np.array([0, 31, 32, 1999])
    priorities.update(slots, np.array([1.0, -4, 9, 16]))
    drawn = priorities.draw(100_000, np.random.default_rng(0))
    assert np.bincount(drawn)[slots] / len(drawn) == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.005)
    assert priorities.weights(slots, beta=1) == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4], rel=1e-5)
    assert priorities.weights(slots, beta=0.5) == pytest.approx(np.sqrt([1, 1 / 2, 1 / 3, 1 / 4]), rel=1e-5)
    priorities.add(np.array([5]))
    assert priorities.values[5] == pytest.approx(4)


@given(st.integers(1, 40_000), st.lists(st.tuples(st.integers(0, 10**6), st.floats(width=32)), min_size=1))
def test_only_slots_with_a_priority_are_drawn_whatever_the_errors(size, updates):
    priorities = Priorities(size, alpha=1)
    for slot, error in updates:
        priorities.update(np.array([slot % size]), np.array([error], np.float32))
    assert set(priorities.draw(200, np.random.default_rng(0))) <= {slot % size for slot, _ in updates}
    assert priorities.levels[-1].sum() == pytest.approx(priorities.values.sum())


@pytest.mark.parametrize(
    ("huber", "delta", "expected"), [(False, 1, (2 + 0.5) / 8), (True, 1, (1.5 + 0.125) / 8), (True, 4, 4.25 / 8 / 8)]
)
def test_quantile_losses_by_hand(huber, delta, expected):
    """The quantile at 1/4 is 2 too low, and that at 3/4 is 0.5 too high."""
    losses = quantile_losses(torch.tensor([[0.0, 2.5]]), torch.tensor([[2.0]]), huber, delta)
    assert losses.item() == pytest.approx(expected)


def test_the_soft_value_is_the_log_sum_exp_of_the_legal_actions():
    q, mask = torch.tensor([[1.0, 99, 2]]), torch.tensor([[True, False, True]])
    log_pi = log_policy(q, mask, 0.5)
    assert soft_value(q[:, :, None], log_pi, 0.5).item() == pytest.approx(0.5 * math.log(math.e**2 + math.e**4))
    assert munchausen_bonus(log_pi, torch.tensor([2]), 0.5, 0.9).item() == pytest.approx(-0.45 * math.log1p(math.e**-2))
    assert munchausen_bonus(log_pi, torch.tensor([0]), 0.5, 0.9).item() == pytest.approx(-0.9)  # clipped
