"""--branching: a head for each part of an action."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, refusal
from test_train import with_parts

import dqn_vec
from dqn_vec_extras import train
from dqn_vec_extras.train.building import build
from dqn_vec_extras.train.replay import Sample


class Switches(gym.Env):
    """One step, which pays for each switch that is set as the pattern shows."""

    def __init__(self, count=40):
        self.observation_space = gym.spaces.Box(0, 1, (1,))
        self.action_space = gym.spaces.MultiBinary(count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return np.float32([self.side]), {}

    def step(self, action):
        wanted = (np.arange(len(action)) + self.side) % 2
        return np.float32([0]), float((action == wanted).sum()), True, False, {}


def test_it_finds_the_one_best_of_a_trillion_actions():
    args = train.Args(env_id=Switches, branching=True, config="general", total_timesteps=6000, learning_starts=100)
    summary = train.train(args)
    assert summary["eval_return"] == 40
    policy = train.load_policy(summary["run_dir"], env_id=Switches)
    assert policy(np.float32([[0], [1]]))[:, :3].tolist() == [[0, 1, 0], [1, 0, 1]]
    assert policy.q_values(np.float32([0])).shape == (80,)


def built(**changes):
    args = train.checked(with_parts("branching", **changes))
    with closing(dqn_vec.Envs(args)) as envs:
        return build(args, envs, None)[0]


def test_the_target_and_the_gap_use_each_parts_best_legal_choice():
    agent = built(action_gap=0.5)
    agent.q_network = agent.target_network = torch.clone
    obs, next_obs = torch.tensor([[1.0, 5, 9, 2, 4]]), torch.tensor([[-3.0, -1, -2, -8, -6]])
    mask, next_mask = torch.tensor([[[1, 1, 0, 1, 1]], [[1, 0, 1, 1, 1]]], dtype=torch.bool)
    batch = Sample(obs, torch.tensor([[0, 3]]), torch.ones(1), next_obs, torch.tensor([0.5]), next_mask, mask)
    q, best, next_value = (1 + 2) / 2, (5 + 4) / 2, (-2 - 6) / 2
    assert agent.loss(batch)[1]["losses/td_errors"].item() == 1 + 0.5 * next_value - 0.5 * (best - q) - q


@pytest.mark.parametrize("hold", [1, 4])
def test_each_part_explores_by_itself_among_its_legal_choices(hold):
    agent = built(exploration_hold=hold)
    agent.exploit = lambda obs, mask: np.tile([0, 3], (4, 1))
    mask = np.tile([True, False, True, True, True], (4, 1))
    actions = np.concatenate([agent.act(np.zeros((4, 6)), 0.5, mask=mask) for _ in range(1000)])
    assert set(actions[:, 0]) == {0, 2} and set(actions[:, 1]) == {3, 4}
    assert abs(np.corrcoef(actions.T)[0, 1]) < 0.08


@pytest.mark.parametrize(("line", "cause"), [
    ("--branching", "needs MultiDiscrete or MultiBinary"), ("--env-id test_branching:Switches", "train --branching"),
])  # fmt: skip
def test_refusals(line, cause, capsys):
    assert cause in refusal(train.main, line.split(), capsys)


def test_a_stored_file_has_the_documented_names():
    session = onnxruntime.InferenceSession(ROOT / "tests/formats/v4/branching.onnx")
    about = session.get_modelmeta().custom_metadata_map
    assert (about["format_version"], about["branches"], about["actions"]) == ("3", "[3, 2]", "[-1, 0, 1, 0, 1]")
    inputs = {part.name: np.zeros((1, 2), np.float32) for part in session.get_inputs()}
    [action] = session.run(["action"], inputs | {"action_mask": np.array([[0, 0, 1, 1, 0]], bool)})
    assert action.tolist() == [[1, 0]]
