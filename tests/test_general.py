"""--normalize-rewards, the preset that uses it, and the tools that lead to that."""

import json
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import ROOT, go_back, same_weights, small

import dqn_vec
from dqn_vec_extras import diagnose, multi_input, offline, rainbow, recurrent, tune
from dqn_vec_runtime.runs.reporting import doubt_about


class Cue(gym.Env):
    """Pays for naming the cue, which comes in raw units. Nothing is paid before step `late` of the env's life."""

    observation_space = gym.spaces.Box(0, 5000, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, scale=1.0, late=0, cost=0.0):
        self.scale, self.late, self.cost = scale, late, cost
        self.run_state = {}
        self.age = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return np.float32([4000 + 100 * self.cue]), {}

    def step(self, action):
        self.age += 1
        pays = action == self.cue and (self.age > self.late or self.run_state["evaluation"])
        return np.float32([0]), self.scale * pays - self.cost, True, False, {}


def train_general(run_dir, total_timesteps=2000, more=None, **env_kwargs):
    settings = {"num_envs": 4, "eval_episodes": 20, "batch_size": 32, "hidden_sizes": (16,), "run_dir": run_dir}
    env = {"env_id": f"{__file__}:Cue", "env_kwargs": env_kwargs, "total_timesteps": total_timesteps}
    return dqn_vec.train(dqn_vec.Args(config="general", **env, **settings, **more or {}))


def test_the_scale_of_the_rewards_changes_nothing_but_the_reported_returns():
    values = []
    for scale in (0.001, 1, 100_000):
        assert train_general(str(scale), scale=scale)["eval_return"] == pytest.approx(scale)
        values.append(dqn_vec.load_policy(str(scale)).q_values(np.float32([[4000], [4100]])))
    assert values[0] == pytest.approx(values[1], abs=0.01) and values[2] == pytest.approx(values[1], abs=0.01)


@pytest.mark.parametrize("cost", [0, 0.001])
def test_a_first_reward_that_comes_late_and_large_is_learned(cost):
    summary = train_general("run", 4000, {"end_e": 0.5}, scale=100_000, late=500, cost=cost)  # it still explores then
    assert summary["eval_return"] == pytest.approx(100_000)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_resume_is_exact_and_init_from_keeps_the_scale(script, compiled, traced_only):
    settings = {"normalize_rewards": True, "compile": compiled, "checkpoint_frequency": 100}
    for name in ("whole", "run"):
        script.train(small(script, run_dir=name, **settings))
    go_back("run")
    script.train(script.Args(resume="run"))
    assert same_weights("whole", "run")
    script.train(small(script, init_from="run", run_dir="next", total_timesteps=8))
    first, second = (torch.load(next(Path(name).glob("*.cleanrl_model")))["reward_sums"] for name in ("run", "next"))
    assert first[1] > 1 and 0 <= second[1] - first[1] <= 8


@pytest.mark.parametrize("recipe", [rainbow, recurrent, multi_input, offline])
def test_the_recipes_take_the_preset(recipe):
    Path("log.csv").write_text("obs,action,reward,done\n" + "0,0,3000,1\n1,1,0,1\n" * 10)
    flags = "--env-id CartPole-v1 --total-timesteps 1040 --eval-episodes 1"
    flags = {offline: "--log log.csv --updates 5", rainbow: f"{flags} --dueling --prioritized"}.get(recipe, flags)
    recipe.main(["--config", "general", "--run-dir", "run", "--batch-size", "4", *flags.split()])
    expected = 1 / 3000 if recipe is offline else 1
    assert float(dqn_vec.load_policy("run").agent.reward_factor()) == pytest.approx(expected)


def test_progress_lines_show_epsilon_the_loss_and_small_returns(capsys):
    train_general("run", scale=0.001)
    last = [line for line in capsys.readouterr().out.splitlines() if "epsilon" in line][-1]
    assert re.search(r"return 0\.00\d+, epsilon 0\.0\d+, loss \d", last)


@pytest.mark.parametrize(("returns", "trained", "doubt"), [
    ([90, 110], 100, None), ([5, 15], 100, "no better than a random player"), ([39, 41], 100, "far below its training"),
    ([0, 0, 0, 200, 200, 200, 200, 0], 150, None),
])  # fmt: skip
def test_a_poor_end_is_named(returns, trained, doubt):
    summary = {"eval_return": np.mean(returns), "eval_returns": returns, "eval_capped": 0, "updates": 1}
    found = doubt_about(summary | {"random_return": 10, "train_return": trained}, dqn_vec.Args())
    assert found is None if doubt is None else doubt in found


def test_diagnose_advises_the_preset_first_and_its_command_works(capsys):
    env = {"env_id": f"{__file__}:Cue", "env_kwargs": {"scale": 1e5}, "eval_episodes": 20}
    dqn_vec.train(dqn_vec.Args(total_timesteps=2000, run_dir="run", **env))
    diagnose.main(["run"])
    said = capsys.readouterr().out
    assert re.search(r"^1\. .*Try --config general$", said, re.MULTILINE)
    flags = re.search(r"with that: python \S+ (.*)", said)[1].split()
    assert dqn_vec.train(dqn_vec.parse_args([*flags, "--run-dir", "again"]))["eval_return"] == 1e5
    diagnose.main(["again"])
    assert capsys.readouterr().out.count("Nothing wrong was found.") == 1


def test_the_tuner_starts_from_the_preset_and_shows_its_score(capsys):
    options = "--output out --trials 2 --seeds-per-trial 1 --final-seeds 1 --workers 1 -- --total-timesteps 1100"
    tune.main([*options.split(), "--env-id", f"{__file__}:Cue", "--eval-episodes", "2"])
    assert "around --config general" in capsys.readouterr().out
    preset = json.loads((ROOT / "presets/general.json").read_text())
    assert preset.items() <= json.loads(Path("out/trials/trial-0/seed-1001/config.json").read_text()).items()
    assert json.loads(Path("out/best.json").read_text())["normalize_rewards"]
