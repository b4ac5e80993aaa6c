"""Learning from a log: the loss, the run folder with an env and with none, and the page that uses them."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import CPU, ROOT, go_back, refusal, same_weights, scalars

import dqn_vec
from benchmarks.measure.from_a_log import PAGE, follow
from dqn_vec_extras import demos, export, offline
from dqn_vec_extras._running.jobs import plan_job
from dqn_vec_extras.offline.learners import ConservativeAgent
from dqn_vec_extras.offline.log import Log
from dqn_vec_extras.offline.replay import LogReplay
from dqn_vec_extras.report.records import read_run
from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.envs.loading.no_env import as_json, from_json

HEADER = "obs_0,obs_1,obs_2,obs_3,action,reward,terminated,truncated\n"


def write_log(choices, path="log.csv"):
    """Episodes of one step in one state, each given as (action, reward)."""
    Path(path).write_text(HEADER + "".join(f"0,0,1,0,{action},{reward},1,0\n" for action, reward in choices))


def small(**changes):
    if not Path("log.csv").exists():
        write_log([(0, 1), (0, 1), (0, 1), (1, 3)] * 5)
    settings = {"log": "log.csv", "updates": 20, "batch_size": 16, "hidden_sizes": (8,), "run_dir": "run"}
    return offline.Args(**settings | changes)


def test_the_loss_is_the_td_loss_and_the_weighted_penalty():
    args = offline.Args(cql_weight=2, hidden_sizes=(), normalize_obs=False)
    agent = ConservativeAgent(args, dqn_vec.QNetwork(args, (1,), 2), CPU)
    agent.q_network.load_state_dict({"network.0.weight": torch.zeros(2, 1), "network.0.bias": torch.tensor([1, 3])})
    obs = torch.zeros(1, 1)
    loss, _ = agent.loss(dqn_vec.Batch(obs, torch.tensor([0]), torch.tensor([5.0]), obs, torch.tensor([0.0])))
    assert loss.item() == pytest.approx((5 - 1) ** 2 + 2 * (math.log(math.e + math.e**3) - 1))


def test_cql_follows_the_reward_where_cloning_follows_the_log():
    learning = {"updates": 100, "learning_rate": 0.05}
    offline.train(small(**learning))
    offline.train(small(method="cloning", run_dir="cloned", **learning))
    assert [dqn_vec.load_policy(run)([0, 0, 1, 0]) for run in ("run", "cloned")] == [1, 0]


def test_cql_avoids_an_action_that_the_log_never_tried_where_plain_dqn_takes_its_guess():
    write_log([(0, -5), (1, -4)] * 10)
    learning = {"updates": 150, "learning_rate": 0.2, "num_actions": 3, "hidden_sizes": ()}
    offline.train(small(cql_weight=5, **learning))
    offline.train(small(cql_weight=0, run_dir="plain", **learning))
    assert [dqn_vec.load_policy(run)([0, 0, 1, 0]) for run in ("run", "plain")] == [1, 2]


def test_with_no_env_it_reports_the_fit_to_held_out_episodes_and_no_return(capsys):
    write_log([(1, 3)] * 20)
    summary = offline.train(small(num_actions=2, held_out=0.25, learning_rate=0.05))
    policy = dqn_vec.load_policy("run")
    assert summary["held_out_td_error"] == pytest.approx(abs(3 - policy.q_values([0, 0, 1, 0])[1]), abs=1e-5)
    assert (summary["held_out_agreement"], summary["held_out_transitions"], summary["log_return"]) == (1, 5, 3)
    assert summary["eval_return"] is None and summary["updates"] == 20
    output = capsys.readouterr().out
    assert "not a return" in output and "eval_return" not in output and "random player" not in output
    record = read_run(Path("run"))
    assert record.state == "finished" and "held_out/td_error" in record.tags and not record.evaluations


def test_a_run_with_no_env_is_not_scored_or_played_until_one_is_named(capsys):
    offline.train(small())
    for option in ("--evaluate", "--init-from"):
        with pytest.raises(UserError, match="has no env; name one with --env-id"):
            dqn_vec.train(dqn_vec.parse_args([option, "run"]))
    online = dqn_vec.Args(init_from="run", env_id="CartPole-v1", total_timesteps=8, eval_episodes=1, run_dir="online")
    score = dqn_vec.train(dqn_vec.Args(evaluate="run", env_id="CartPole-v1", eval_episodes=1))
    assert dqn_vec.train(online)["eval_return"] == score["eval_return"] > 0
    values = [dqn_vec.load_policy(run).q_values([0, 0, 1, 0]).tolist() for run in ("run", "online")]
    assert values[0] == values[1]


@pytest.mark.parametrize("env", [{}, {"env_id": "CartPole-v1", "eval_episodes": 1, "eval_frequency": 10}])
def test_a_resume_is_exact_and_refuses_another_log(env):
    args = small(checkpoint_frequency=10, target_network_frequency=4, **env)
    offline.train(args)
    shutil.copytree("run", "whole")
    go_back("run")
    assert offline.train(offline.Args(resume="run"))["reproducible"] and same_weights("run", "whole")
    assert offline.train(replace(args, auto_resume=True))["target_syncs"] == 5
    assert scalars("run").get("eval/episodic_return", [None])[0] == ([10, 20] if env else None)

    write_log([(0, 1), (1, 2)] * 10)
    with pytest.raises(UserError, match="the files of --log changed"):
        offline.train(offline.Args(resume="run", updates=25))
    assert not offline.train(offline.Args(resume="run", updates=25, log="log.csv"))["reproducible"]


def test_neither_an_env_nor_the_number_of_its_copies_changes_what_is_learned():
    offline.train(small(target_network_frequency=4))
    offline.train(small(target_network_frequency=4, env_id="CartPole-v1", num_envs=3, run_dir="three"))
    assert same_weights("run", "three")


def test_a_network_is_not_given_its_columns_in_another_order():
    Path("log.csv").write_text("obs_a,obs_b,action,reward,terminated,truncated\n1,2,0,1,1,0\n")
    offline.train(small(updates=1))
    Path("log.csv").write_text("obs_b,obs_a,action,reward,terminated,truncated\n2,1,0,1,1,0\n")
    offline.train(small(init_from="run", run_dir="next", updates=1))
    assert json.loads(Path("next/spaces.json").read_text())["columns"] == ["obs_a", "obs_b"]
    Path("log.csv").write_text("obs_c,obs_a,action,reward,terminated,truncated\n2,1,0,1,1,0\n")
    with pytest.raises(UserError, match="had the columns"):
        offline.train(small(init_from="run", run_dir="last"))


def test_a_minari_data_set_gives_its_own_spaces_to_the_policy_and_its_export(monkeypatch, capsys):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    ends = {"terminations": [False, False], "truncations": [False, True]}
    episode = EpisodeBuffer(observations=[0, 2, 1], actions=[5, 5], rewards=[1.0, 2.0], infos={}, **ends)
    spaces = {"observation_space": gym.spaces.Discrete(3), "action_space": gym.spaces.Discrete(2, start=4)}
    minari.create_dataset_from_buffers("toy/set-v0", [episode], **spaces)
    assert Log("toy/set-v0").transitions.next_obs.tolist() == [[2], [1]]
    offline.train(small(log="toy/set-v0", method="cloning", learning_rate=0.1))
    assert dqn_vec.load_policy("run")(2) == 5
    export.main(["run", "--check-steps", "10"])
    assert "every action is the same" in capsys.readouterr().out


def test_spaces_come_back_from_their_file_and_the_first_versions_still_opens():
    spaces = gym.spaces
    parts = [("z", spaces.MultiDiscrete([2, 3], start=[1, 0])), ("a", spaces.Tuple([spaces.Discrete(2)]))]
    assert list(from_json(json.loads(json.dumps(as_json(spaces.Dict(parts))))).items()) == parts
    policy = dqn_vec.load_policy(ROOT / "tests/formats/no-env-1")
    assert [policy([level, 0.0]) for level in (-1, 1)] == [1, -1]


def test_recorded_grids_reach_the_network_as_the_envs_do():
    Path("grid.py").write_text(
        "import gymnasium as gym, numpy as np\n"
        "class Grid(gym.Env):\n"
        "    observation_space, action_space = gym.spaces.Box(0, 99, (3, 3, 3)), gym.spaces.Discrete(2)\n"
        "    def reset(self, *, seed=None, options=None):\n"
        "        return np.arange(27, dtype=np.float32).reshape(3, 3, 3), {}\n"
        "    def step(self, action):\n"
        "        return self.reset()[0], 1.0, True, False, {}\n"
    )
    args = small(env_id="grid.py:Grid", conv_channels=(2,), log="demos", eval_episodes=1)
    demos.record(args, lambda obs: 1, 2, Path("demos"))
    assert offline.train(args)["log_transitions"] == 2
    replay = LogReplay(args, Log("demos"), CPU)
    assert replay.gather(np.array([0])).obs[0].tolist() == np.arange(27).reshape(3, 3, 3).transpose(2, 0, 1).tolist()


def test_a_sweeps_run_is_another_when_its_log_is():
    small()
    first = plan_job("offline", ["--log", "log.csv", "--updates", "7"], Path("sweep"))
    write_log([(0, 1)])
    assert first.settings["total_timesteps"] == 7 and first.is_outdated


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("", "--log is missing"),
        ("--log nowhere.csv", "--log nowhere.csv is neither"),
        ("--log log.csv --updates 0", "--updates 0"),
        ("--log log.csv --total-timesteps 5", "give --updates"),
        ("--log log.csv --held-out 1", "less than 1"),
        ("--log log.csv --buffer-size 400", "--buffer-size has no effect"),
        ("--log log.csv --save-best", "--save-best has no effect without --env-id"),
        ("--log log.csv --method cloning --cql-weight 2", "--cql-weight has no effect"),
        ("--log log.csv --env-id Acrobot-v1", "4 obs_ columns, and the env's observations have 6"),
    ],
)
def test_what_cannot_work_is_refused_in_one_line(flags, cause, capsys):
    small()
    assert cause in refusal(offline.main, flags.split(), capsys)
    assert not Path("runs").exists()


SHORTER = {
    "range(260)": "range(20)",
    "--updates 2000": "--updates 50",
    "--total-timesteps 2e4": "--total-timesteps 1200",
    "--eval-episodes 50": "--eval-episodes 3",
    "episodes=50": "episodes=3",
}


def test_the_pages_steps_lead_from_a_log_to_a_held_out_score_and_an_exported_agent():
    page = PAGE.read_text(encoding="utf-8")
    for full, shorter in SHORTER.items():
        assert full in page
        page = page.replace(full, shorter)
    names = follow(page)
    summary = json.loads(Path("agent/summary.json").read_text())
    assert names["profits"]["Then in the simulator"] == pytest.approx(summary["eval_return"])
    assert names["agent"].make_env().unwrapped.weeks == (104, 152)
    assert names["crates"].tolist() == [names["agent"]([2, weekday]) for weekday in (5, 6)]


def record_minari(monkeypatch, observations, actions, **spaces):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    ends = {"terminations": [False, True], "truncations": [False, False]}
    episode = EpisodeBuffer(observations=observations, actions=actions, rewards=[1.0, 2.0], infos={}, **ends)
    minari.create_dataset_from_buffers("set-v0", [episode], **spaces)
    return "set-v0"


def test_a_minari_data_set_may_have_joint_actions_text_and_masks(monkeypatch):
    shown = gym.spaces.Dict(
        cue=gym.spaces.Discrete(2), mission=gym.spaces.Text(4), action_mask=gym.spaces.Box(0, 1, (5,), np.int8)
    )
    masks = np.int8([[1, 1, 1, 1, 1], [0, 1, 0, 0, 1], [1, 1, 1, 1, 1]])
    observations = {"cue": np.array([0, 1, 0]), "mission": ["go"] * 3, "action_mask": masks}
    spaces = {"observation_space": shown, "action_space": gym.spaces.MultiDiscrete([2, 3])}
    name = record_minari(monkeypatch, observations, np.array([[1, 2], [1, 2]]), **spaces)
    log = Log(name)
    assert (log.transitions.actions.tolist(), log.next_masks[0].nonzero()[0].tolist()) == ([5, 5], [5])
    offline.train(small(log=name, method="cloning", learning_rate=0.1))
    assert dqn_vec.load_policy("run")({"cue": 0, "mission": "go"}).tolist() == [1, 2]


def test_a_minari_data_sets_images_may_be_jpeg(monkeypatch):
    spaces = {"observation_space": gym.spaces.Box(0, 255, (32, 32), np.uint8), "action_space": gym.spaces.Discrete(2)}
    name = record_minari(monkeypatch, np.full((3, 32, 32), 90, np.uint8), np.array([0, 1]), **spaces)
    assert Log(name).transitions.obs == pytest.approx(90, abs=2)
