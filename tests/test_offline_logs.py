"""Reading a log: what it holds must come out as the transitions that were played, or be refused with its row."""

import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from helpers import CPU

from dqn_vec_extras._common import tables
from dqn_vec_extras.demos.files import write_episode
from dqn_vec_extras.offline import Args, rows
from dqn_vec_extras.offline.log import Log
from dqn_vec_extras.offline.replay import LogReplay
from dqn_vec_runtime.base.errors import UserError

# Two episodes: the first terminates, and the second is cut off.
CLEAN = """obs_0,obs_1,action,reward,terminated,truncated
0.5,1,0,1.25,0,0
1.5,2,1,-2,1,0
2.5,3,2,3,0,0
3.5,4,1,4,0,0
4.5,5,0,5,0,1
"""
LENGTHS = [1, 7, 2, 5, 3, 6]


def read(text, *spaces):
    Path("log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Log("log.csv", *spaces)


def contents(log):
    return [array.tolist() for array in log.transitions]


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


def table(steps, columns):
    return "".join(",".join(str(step.get(name, name)) for name in columns) + "\n" for step in [{}, *steps])


def test_the_next_observation_is_the_next_rows_and_a_cut_off_episodes_last_row_is_no_step():
    log = read(CLEAN)
    obs, actions, rewards, next_obs, terminated, done = contents(log)
    assert obs == [[0.5, 1], [1.5, 2], [2.5, 3], [3.5, 4]]
    assert (actions, rewards) == ([0, 1, 2, 1], [1.25, -2, 3, 4])
    assert [next_obs[row] for row in (0, 2, 3)] == [[1.5, 2], [3.5, 4], [4.5, 5]]
    assert (terminated, done) == ([False, True, False, False], [False, True, False, True])
    assert log.returns.tolist() == [-0.75, 12]
    assert (log.observation_space.shape, log.action_space) == ((2,), Discrete(3))


SAVED_AS = {
    "by Excel": "\ufeff" + CLEAN.replace("\n", "\r\n").replace(",0,1\r", ",FALSE,TRUE\r"),
    "with decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "with tabs": CLEAN.replace(",", "\t"),
    "with a title and empty rows": "Orders, 2026\n,,,\n" + CLEAN.replace("\n2.5", "\n\n,,,,,\n2.5") + "\n",
    "with an index and a note": each_line(lambda line: f',{line},"café,\nor not"').encode("cp1252"),
    "in quotes": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "as typed": CLEAN.upper().replace(",", " , ").replace("OBS_", "Obs "),
    "in another order": each_line(lambda line: ",".join(reversed(line.split(",")))),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_files_transitions(way):
    assert contents(read(SAVED_AS[way])) == contents(read(CLEAN))


@pytest.mark.parametrize(
    "text, message",
    [
        (CLEAN.replace("reward", "profit"), "row 1: the column 'reward' is missing"),
        (CLEAN.replace("obs_1", "obs_2"), "row 1: the column 'obs_1' is missing"),
        (CLEAN.replace("obs_1", "OBS_0"), "row 1: the column 'obs_0' is there twice"),
        (CLEAN.replace("truncated", "truncated,next_obs_0"), "row 1: the column 'next_obs_1' is missing"),
        (CLEAN.replace("3.5,4", "3.5,"), "row 5: 'obs_1' is empty"),
        ("title\n" + CLEAN.replace("\n3.5,4", "\n\nNaN,4"), "row 7: 'obs_0' is 'NaN'"),
        (CLEAN.replace("-2", "1e39"), "row 3: 'reward' is .*of a size under"),
        (CLEAN.replace("-2", '"1,234"'), "row 3: 'reward' is '1,234'"),
        (SAVED_AS["with decimal commas"].replace("-2", "1.234"), "row 4: 'reward' is '1.234'"),
        (CLEAN.replace("0.5", "0,5"), "row 2: it has more cells"),
        (CLEAN.replace("3.5", "3,5,5"), "row 5: it has more cells"),
        (CLEAN.replace("5,0,1", "5,0"), "row 6: 'truncated' is empty"),
        (CLEAN.replace("-2,1", "-2,2"), "row 3: 'terminated' is '2'"),
        (CLEAN.replace("3,2,3", "3,1.5,3"), "row 4: 'action' is '1.5'"),
        (CLEAN.replace("3,2,3", "3,7,3"), "row 4: the action 7 is out of range"),
        (CLEAN.replace("-2", "9" * 400), "row 3: 'reward' is"),
        (CLEAN.replace("-2", '"-2'), "row 3: a quote is never closed"),
        (CLEAN.encode("utf-16"), "saved as UTF-8"),
        ("", "no header row"),
        (CLEAN.splitlines()[0], "no row under its header"),
        ("\n".join(CLEAN.splitlines()[:2]), "no step whose next observation is known"),
    ],
)
def test_a_fault_is_refused_with_its_row(text, message, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 0)
    monkeypatch.setattr(tables, "LEAST_CHUNK_ROWS", 3)  # so that row 5 begins a chunk
    with pytest.raises(UserError, match=message):
        read(text)


def test_a_log_that_memory_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr(rows, "free_bytes", lambda _: 300)
    with pytest.raises(UserError, match="limit of a third of the free memory"):
        read(CLEAN)


def test_a_log_is_held_to_the_envs_spaces():
    assert read(CLEAN, Box(0, 9, (2,)), Discrete(4, start=-1)).transitions.actions.tolist() == [1, 2, 3, 2]
    with pytest.raises(UserError, match="row 4: the action 2 is out of range; the actions are 0 to 1"):
        read(CLEAN, Box(0, 9, (2,)), Discrete(2))
    with pytest.raises(UserError, match="has 2 obs_ columns, and the env's observations have 3"):
        read(CLEAN, Box(0, 9, (3,)), Discrete(3))


def test_a_dicts_parts_are_matched_by_name_and_flattened_as_gymnasium_does():
    space = Dict(day=Discrete(5, start=1), stock=Box(0, 9, (1,)))
    named = CLEAN.replace("obs_0,obs_1", "obs_stock,obs_day")
    wanted = gym.spaces.flatten(space, {"stock": [1.5], "day": 2})
    log = read(named, space, Discrete(3))
    assert log.one_hot.widen(log.transitions.obs)[1].tolist() == wanted.tolist()
    with pytest.raises(UserError, match="row 6: the observation 6 is not one of 1 to 5"):
        read(named.replace("4.5,5", "4.5,6"), space, Discrete(3))
    with pytest.raises(UserError, match="'obs_week' is named for none"):
        read(named.replace("day", "week"), space, Discrete(3))


def played_steps():
    """Each observation names its episode and its step, and so does each reward. Odd episodes terminate."""
    return [
        {
            "episode": f"shop {episode}",
            "step": step,
            "obs_0": 10 * episode + step,
            "next_obs_0": 10 * episode + step + 1,
            "action": step % 2,
            "reward": 100 * episode + step,
            "terminated": step == length - 1 and episode % 2 == 1,
            "truncated": step == length - 1 and episode % 2 == 0,
        }
        for episode, length in enumerate(LENGTHS)
        for step in range(length)
    ]


def reordered(order):
    steps = played_steps()
    if order == "interleaved":
        steps.sort(key=lambda step: step["step"])
    if order == "shuffled":
        random.Random(0).shuffle(steps)
    return steps


BASIC = ["obs_0", "action", "reward", "terminated", "truncated"]


@pytest.mark.parametrize(
    "order, more, n",
    [
        ("as played", [], 3),
        ("as played", ["next_obs_0"], 3),
        ("interleaved", ["episode"], 3),
        ("interleaved", ["episode", "next_obs_0"], 3),
        ("shuffled", ["episode", "step"], 3),
        ("shuffled", ["next_obs_0"], 1),  # nothing says which row follows which
        ("interleaved", ["next_obs_0"], 1),
    ],
)
def test_n_step_returns_stay_in_their_episode_whatever_the_order(order, more, n):
    log = read(table(reordered(order), BASIC + more))
    replay = LogReplay(Args(n_step=3, gamma=0.5, held_out=0, reward_scale=2), log, CPU)
    batch = replay.gather(np.arange(replay.added))
    usable = [length - (episode % 2 == 0 and "next_obs_0" not in more) for episode, length in enumerate(LENGTHS)]
    assert len(batch.obs) == sum(usable)
    for obs, _, total, next_obs, discount in zip(*batch[:5], strict=True):
        episode, first = divmod(int(obs), 10)
        steps = range(first, min(first + n, usable[episode]))
        assert total == sum(2 * 0.5 ** (step - first) * (100 * episode + step) for step in steps)
        if episode % 2 and steps.stop == LENGTHS[episode]:
            assert discount == 0
        else:
            assert (discount, next_obs) == (0.5 ** len(steps), 10 * episode + steps.stop)


def test_a_missing_or_misplaced_step_is_refused():
    steps = played_steps()
    del steps[3]
    with pytest.raises(UserError, match="row 4: a gap, since its next_obs"):
        read(table(steps, [*BASIC, "next_obs_0"]))
    with pytest.raises(UserError, match="row 21: a gap, since step 3 follows step 1"):
        read(table(steps[::-1], [*BASIC, "episode", "step"]))
    with pytest.raises(UserError, match="its episode ends here, and yet has a later row"):
        read(table(played_steps()[::-1], [*BASIC, "episode"]))


def test_held_out_episodes_are_whole_and_never_drawn():
    log = read(table(played_steps(), [*BASIC, "next_obs_0"]))
    replay = LogReplay(Args(held_out=0.5), log, CPU)
    held, drawn = (set(log.transitions.obs[ids, 0] // 10) for ids in (replay.held_out_ids, replay.draw(500)))
    assert len(held) == len(drawn) == 3 and not held & drawn


def test_of_one_long_episode_the_end_is_held_out_and_no_return_reaches_it():
    steps = [{"obs_0": step, "action": 0, "reward": step, "terminated": 0, "truncated": 0} for step in range(11)]
    replay = LogReplay(Args(held_out=0.2, n_step=3, gamma=1), read(table(steps, BASIC)), CPU)
    assert replay.held_out_ids.tolist() == [8, 9]
    assert replay.gather(np.array([5, 6, 7])).returns.tolist() == [5 + 6 + 7, 6 + 7, 7]


def test_demonstrations_keep_their_final_observation():
    write_episode(Path("demos/a.npz"), [[0.0], [1], [2]], [0, 1], [5, 6], terminated=False)
    write_episode(Path("demos/b.npz"), [[3.0], [4]], [1], [7], terminated=True)
    log = Log("demos")
    obs, actions, rewards, next_obs, terminated, done = contents(log)
    assert (obs, actions, rewards, next_obs[:2]) == ([[0], [1], [3]], [0, 1, 1], [5, 6, 7], [[1], [2]])
    assert (terminated, done, log.returns.tolist()) == ([False, False, True], [False, True, True], [11, 7])
    with pytest.raises(UserError, match="a.npz, step 1: the action 1 is out of range"):
        Log("demos", None, Discrete(1))
    write_episode(Path("demos/c.npz"), [[3.0], [4], [5]], [1, 1], [7, np.nan], terminated=True)
    with pytest.raises(UserError, match="c.npz: at step 1, the reward is a NaN"):
        Log("demos")
