"""A table's columns are matched by name. One that looks as if it means something is used, or the table is refused."""

import gzip
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dqn_vec
from dqn_vec_extras import export, offline
from dqn_vec_extras.offline.log import Log
from dqn_vec_extras.offline.replay import LogReplay
from dqn_vec_extras.report.several_envs.reference_file import read_reference_scores
from dqn_vec_runtime import UserError

BRIEF = {"updates": 4, "batch_size": 4, "hidden_sizes": (8,)}


def clean(episodes=4, length=3):
    """Each episode's rows together. Even ones are terminated, and odd ones truncated."""
    rng = np.random.default_rng(0)
    rows = []
    for episode in range(episodes):
        obs = rng.random((length + 1, 2)).round(3)
        for step in range(length):
            is_last = step == length - 1
            rows.append({
                "episode": episode, "step": step, "obs_stock": obs[step, 0], "obs_price": obs[step, 1],
                "action": step % 2, "reward": round(rng.random(), 2),
                "terminated": int(is_last and episode % 2 == 0), "truncated": int(is_last and episode % 2 == 1),
                "next_obs_stock": obs[step + 1, 0], "next_obs_price": obs[step + 1, 1],
            })  # fmt: skip
    return pd.DataFrame(rows)


def without(table, *starts):
    return table[[name for name in table if not name.startswith(starts)]]


def read(table, *spaces, name="log.csv", **options):
    table.to_csv(name, index=False, **options)
    return Log(name, *spaces)


@pytest.mark.parametrize("names", [
    {"episode": "episode_id", "step": "t"},
    {"episode": "EpisodeID", "step": "timestep", "action": "actions", "terminated": "terminal", "truncated": "timeout"},
    {"next_obs_stock": "obs_next_stock", "next_obs_price": "obs_next_price"},
    {"next_obs_stock": "obs_stock_next", "next_obs_price": "new_obs_price"},
    {"obs_price": "obs.price", "next_obs_price": "next_obs[price]"},
    {"obs_stock": "obs0", "obs_price": "obs1", "next_obs_stock": "next_obs0", "next_obs_price": "next_obs1"},
])  # fmt: skip
def test_other_names_give_the_clean_logs_transitions(names):
    interleaved = clean().sort_values("step", kind="stable").rename(columns=names)
    assert read(interleaved).checksums == read(clean()).checksums


@pytest.mark.parametrize("kept", [("done", "terminated"), ("done", "truncated"), ("terminated",)])
def test_any_end_columns_that_say_it_all_are_enough(kept):
    table = clean().assign(done=lambda rows: rows.terminated | rows.truncated)
    log = read(table.drop(columns=list({"done", "terminated", "truncated"} - set(kept))))
    assert log.checksums == read(clean()).checksums


def test_done_alone_is_a_termination_and_the_run_says_so():
    log = read(without(clean().assign(done=lambda rows: rows.step == 2), "terminated", "truncated"))
    assert log.transitions.terminated.sum() == 4 and "truncated" in log.notes[0]


@pytest.mark.parametrize(("column", "values", "message"), [
    ("obs1", 1, "'obs1' looks like part of an observation"),
    ("obsWeight", 1, "'obsWeight' looks like"),
    ("obs_next_price", 1, "'next_obs_stock' is missing, though 'obs_next_price' is there"),
    ("env_id", [0, 1] * 6, "row 3: 'env_id' changes though no episode has ended"),
    ("episode", ["Ann"] * 3 + ["ann"] * 9, "differ only in letter case"),
    ("episode", ["Zo\u00eb"] * 3 + ["Zoe\u0308"] * 9, "Unicode form"),
])  # fmt: skip
def test_a_doubtful_column_is_refused_by_name(column, values, message):
    with pytest.raises(UserError, match=message):
        read(without(clean(), "next_", "episode", "step").assign(**{column: values}))


def test_harmless_columns_are_named_and_left_out():
    plain = without(clean(), "next_", "episode", "step")
    log = read(plain.assign(id=range(12), shop_id=np.repeat([1, 2], 6), obstacle="none", state="Ohio"))
    assert log.checksums == read(plain).checksums and "obstacle" in log.notes[0]
    assert read(plain.assign(obs_next_delivery=3)).columns[-1] == "obs_next_delivery"


@pytest.mark.parametrize("options", [
    {"sep": ";"}, {"sep": ";", "decimal": ","}, {"sep": "\t", "decimal": ","}, {"name": "log.csv.gz"},
    {"name": "log.csv.xz"}, {"name": "log.csv.bz2"},
])  # fmt: skip
def test_any_way_of_saving_gives_the_clean_log(options):
    assert read(clean(), **options).checksums == read(clean()).checksums


def test_a_point_that_may_mark_thousands_is_refused():
    Path("log.csv").write_text("obs_0;action;reward;done\n950;0;980;0\n1.100;1;1.250;1\n")
    with pytest.raises(UserError, match="row 3: 'obs_0' is '1.100'.*thousands"):
        Log("log.csv")


def test_what_is_no_table_is_refused_at_once():
    Path("long.csv.gz").write_bytes(gzip.compress(b"obs_0,action,reward,done\n" + b"1," * 2**23, 1))
    Path("cut.csv.gz").write_bytes(gzip.compress(clean().to_csv().encode())[:-30])
    for name, message in [("long.csv.gz", "a row of over"), ("cut.csv.gz", "cannot be read"), ("/dev/zero", "regular")]:
        with pytest.raises(UserError, match=message):
            Log(name)
    with pytest.raises(UserError, match="no regular file"):
        read_reference_scores(Path("/dev/zero"))


@pytest.mark.parametrize("text", ["Env;Low;High\nPong;-20,5;14\n", "Scores\n\ngame\trandom\thuman\nPong\t-20.5\t14\n"])
def test_reference_scores_are_read_as_logs_are(text):
    Path("scores.csv").write_text(text)
    assert read_reference_scores(Path("scores.csv")) == {"pong": (-20.5, 14)}


@given(st.permutations([*(f"obs_lamps_{number}" for number in range(11)), "obs_pose_angle", "obs_pose_side"]))
def test_a_dicts_columns_may_come_in_any_order(order):
    pose = gym.spaces.Dict(angle=gym.spaces.Box(0, 9, (1,)), side=gym.spaces.Discrete(3))
    space = gym.spaces.Dict(lamps=gym.spaces.Box(0, 99, (11,)), pose=pose)
    row = {f"obs_lamps_{number}": 10 + number for number in range(11)} | {"obs_pose_angle": 7, "obs_pose_side": 2}
    log = read(pd.DataFrame([row])[order].assign(action=0, reward=0, done=1), space)
    assert log.one_hot.widen(log.transitions.obs).tolist() == [[*range(10, 21), 7, 0, 0, 1]]


def test_a_discrete_observation_takes_one_number_until_it_is_sampled():
    table = pd.DataFrame({"obs": [3, 499], "action": 0, "reward": 0, "done": [0, 1]})
    log = read(table, gym.spaces.Discrete(500))
    batch = LogReplay(offline.Args(held_out=0), log, torch.device("cpu")).gather(np.array([0]))
    assert log.transitions.obs.shape == (2, 1)
    assert (batch.obs.nonzero().tolist(), batch.next_obs.nonzero().tolist()) == ([[0, 3]], [[0, 499]])
    one_hot = pd.DataFrame(np.eye(500)[[3, 499]]).add_prefix("obs_").join(table.drop(columns="obs"))
    assert read(one_hot, gym.spaces.Discrete(500)).checksums == log.checksums


def test_actions_may_have_gaps_but_no_stray():
    table = pd.DataFrame({"obs": 0, "action": [0, 2, 3] * 100, "reward": 0, "done": 1})
    assert read(table).action_space == gym.spaces.Discrete(4)
    table.loc[5, "action"] = 33
    with pytest.raises(UserError, match="row 7: the action 33"):
        read(table)


def test_targets_obey_the_logs_masks():
    table = pd.DataFrame({"obs": [0, 1], "action": [0, 1], "reward": 0, "done": [0, 1]})
    masked = table.assign(action_mask_0=[1, 0], action_mask_1=1, action_mask_2=0)
    log = read(masked)
    batch = LogReplay(offline.Args(held_out=0), log, torch.device("cpu")).gather(np.array([0]))
    assert (batch.obs.shape, batch.next_mask.tolist()) == ((1, 1), [[False, True, False]])
    with pytest.raises(UserError, match="row 3: its action is not legal"):
        read(masked.assign(action=0))


class Shop(gym.Env):
    observation_space = gym.spaces.Dict({"stock": gym.spaces.Box(0, 1, (1,)), "price": gym.spaces.Box(0, 1, (1,))})
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"stock": np.float32([0.9]), "price": np.float32([0.1])}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


def test_a_logs_agent_meets_a_dict_env_by_name():
    assert list(Shop.observation_space) == ["price", "stock"]
    clean().to_csv("log.csv", index=False)
    offline.train(offline.Args(log="log.csv", run_dir="logged", **BRIEF))
    expected = dqn_vec.load_policy("logged").q_values(np.float32([0.9, 0.1]))
    idle = {"total_timesteps": 8, "learning_starts": 8, "eval_episodes": 1}
    dqn_vec.train(dqn_vec.Args(init_from="logged", env_id=Shop, run_dir="online", **idle))
    for policy in (dqn_vec.load_policy("logged", env_id=Shop), dqn_vec.load_policy("online", env_id=Shop)):
        assert policy.q_values(Shop().reset()[0]) == pytest.approx(expected, abs=1e-5)

    offline.train(offline.Args(log="log.csv", init_from="online", env_id="none", run_dir="back", **BRIEF))
    assert json.loads(Path("back/spaces.json").read_text())["columns"] == ["obs_price", "obs_stock"]
    export.main(["logged"])
    about = onnxruntime.InferenceSession("logged/policy.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(about["columns"]) == ["obs_stock", "obs_price"]
