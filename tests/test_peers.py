"""A peer's run records only what it used, and reports the returns that the scripts do."""

import json
from pathlib import Path

import pytest
from helpers import refusal

from dqn_vec_extras import peers

BRIEFLY = {"total_timesteps": 80, "num_envs": 1, "eval_episodes": 2, "device": "cpu"}
DOUBLED = """
import gymnasium as gym

class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward
"""


@pytest.mark.parametrize("line", ["--double-dqn", "--action-masks", "--layer-norm", "--stop-return 5", "--compile"])
def test_a_typed_flag_that_the_peer_lacks_is_refused(line, capsys):
    assert f"{line.split()[0]} has no effect" in refusal(peers.main, line.split(), capsys)


def test_a_shared_configs_setting_is_not_recorded_as_used():
    Path("shared.json").write_text('{"double_dqn": true}')
    peers.train(peers.Args(config="shared.json", run_dir="run", **BRIEFLY))
    assert not json.loads(Path("run/config.json").read_text())["double_dqn"]


def test_returns_are_counted_below_the_wrappers_and_within_the_cap():
    Path("doubled.py").write_text(DOUBLED)
    plain = peers.train(peers.Args(**BRIEFLY))
    wrapped = peers.train(peers.Args(wrappers=("doubled.py:Doubled",), eval_max_steps=5, **BRIEFLY))
    assert wrapped["train_return"] == plain["train_return"] and wrapped["eval_returns"] == [5, 5]
