import json
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOT, refusal, small

import dqn_vec
from dqn_vec_extras import demos
from dqn_vec_extras.demos.files import as_demonstration, write_episode
from dqn_vec_extras.demos.pool import DemoPool

ENV = SimpleNamespace(observation_space=gym.spaces.Box(0, 99, (2,)), action_space=gym.spaces.Discrete(2, start=1))
GOOD = {"observations": np.zeros((4, 2)), "actions": [1, 2, 1], "terminations": [False, False, True]}


def write(episodes, length=5):
    """Episodes whose observations are (episode, t)."""
    for number in range(episodes):
        write_episode(
            Path(f"demos/{number}.npz"), [(number, t) for t in range(length + 1)], [2] * length, [0] * length, True
        )


def pool(capacity=100, reuse=4, path="demos", env=ENV):
    return DemoPool(path, env, capacity, reuse, seed=1)


def watched(pool):
    names, read = [], pool.source.read
    pool.source = pool.source._replace(read=lambda name: names.append(name) or read(name))
    return names


def test_a_set_that_fits_is_read_once_and_sampled_whole():
    write(4)
    reads, (obs, actions, terminated) = watched(demos := pool(capacity=20)), demos.sample(500)
    assert set(map(tuple, obs.tolist())) == {(number, t) for number in range(4) for t in range(5)}
    assert (actions == 1).all() and (terminated == (obs[:, 1] == 4)).all() and reads == []


def test_a_larger_set_rotates_without_replacement_at_the_asked_pace():
    write(12)
    demos = pool(capacity=12)
    reads, seen = watched(demos), Counter()
    for _ in range(9 * 12):  # each batch is worth one file
        seen.update(demos.sample(20).obs[:, 0].tolist())
    passes = [reads[start : start + 12] for start in range(9, 93, 12)]  # three files were read at the start
    assert all(len(set(names)) == 12 for names in passes) and passes[0] != passes[1]
    assert len(reads) == 9 * 12 and len(seen) == 12 and len(demos.ring.obs) == 12


def test_an_episode_longer_than_the_pool_is_seen_whole_in_time():
    write(1, length=30)
    demos = pool(capacity=10, reuse=1)
    assert len({t for _ in range(40) for t in demos.sample(30).obs[:, 1].tolist()}) == 30


@pytest.mark.parametrize(("change", "cause"), [
    ({"actions": [1, 2, 3]}, "not all in"), ({"actions": [1, 1.5, 1]}, "not all in"), ({"actions": []}, "shape"),
    ({"observations": np.zeros((4, 3))}, "do not fit"), ({"observations": np.zeros((9, 2))}, "9 observations for 3"),
    ({"observations": np.full((4, 2), np.nan)}, "NaN"), ({"terminations": None}, "no array named 'terminations'"),
    ({"terminations": [True, False, True]}, "several episodes"), ({"terminations": [0, 1]}, "not 3 booleans"),
    ({"actions": np.array([1, 2, Path()], object)}, "allow_pickle"), ({"format_version": 2}, "format_version 2"),
])  # fmt: skip
def test_an_invalid_file_is_skipped_once_by_name(change, cause, capsys):
    write(3)
    np.savez("demos/bad.npz", **{name: value for name, value in (GOOD | change).items() if value is not None})
    demos = pool(capacity=6)
    for _ in range(20):
        demos.sample(20)
    (line,) = capsys.readouterr().err.splitlines()
    assert "bad.npz" in line and cause in line and list(demos.skipped) == ["bad.npz"]


def test_no_valid_file_is_an_error_and_sizes_are_limited(monkeypatch):
    write(2)
    Path("demos/0.npz").write_text("observations,actions")
    monkeypatch.setattr("dqn_vec_extras.demos.files.MAX_EPISODE_BYTES", 10)
    with pytest.raises(dqn_vec.UserError, match="no valid demonstration"):
        pool()


@pytest.mark.parametrize("change", [
    {}, {"observations": np.zeros((3, 2), int)}, {"actions": [[1.0], [2.0], [1.0]]}, {"terminations": True},
    {"terminations": [0.0, 0.0, 1.0]},
])  # fmt: skip
def test_other_ways_to_write_an_episode_mean_the_same(change):
    Path("demos").mkdir()
    with open("demos/ONE.NPZ", "wb") as file:
        np.savez(file, **{name.capitalize(): value for name, value in (GOOD | change).items()})
    demos = pool(capacity=3)
    assert sorted(zip(demos.ring.actions, demos.ring.terminated, strict=True)) == [(0, False), (0, True), (1, False)]


def test_the_imitation_librarys_arrays_mean_the_same():
    """Its `terminal` is also true at a time limit, here of 3 steps."""
    Path("demos").mkdir()
    pickled = np.array([{}, {}], object)
    np.savez("demos/one.npz", obs=[(0, t) for t in range(3)], acts=[1, 2], terminal=True, rews=[0, 0], infos=pickled)
    obs = [(episode, t) for episode, steps in [(1, 1), (2, 3), (3, 1)] for t in range(steps + 1)]
    np.savez("demos/three.npz", obs=obs, acts=[2, 1, 1, 2, 1], terminal=[True, True, False], indices=[1, 4])
    demos = pool(capacity=7, env=SimpleNamespace(**vars(ENV), spec=SimpleNamespace(max_episode_steps=3)))
    assert sorted(np.column_stack(demos.ring).tolist()) == [  # episode, t, action, terminated
        [0, 0, 0, 0], [0, 1, 1, 1], [1, 0, 1, 1], [2, 0, 0, 0], [2, 1, 0, 0], [2, 2, 1, 0], [3, 0, 0, 0]]  # fmt: skip


@pytest.mark.parametrize(("change", "cause"), [
    ({"terminal": None}, "no array named 'terminal'"), ({"terminal": [True, False]}, "one boolean for each"),
    ({"indices": [1]}, "not those of 2 trajectories"), ({"indices": [9], "obs": np.zeros((5, 2))}, "not those of 2"),
])  # fmt: skip
def test_the_imitation_librarys_arrays_are_checked(change, cause):
    arrays = {"obs": np.zeros((4, 2)), "acts": [1, 2, 1], "terminal": True} | change
    with pytest.raises(ValueError, match=cause):
        as_demonstration({name: value for name, value in arrays.items() if value is not None}, *vars(ENV).values())


def test_structured_observations_are_flattened_as_the_scripts_do():
    space = gym.spaces.Dict(b=gym.spaces.Box(0, 1, (2,)), a=gym.spaces.Tuple([gym.spaces.Discrete(3, start=1)]), seed=0)
    steps = [space.sample() for _ in range(3)]
    columns = {"a": (np.array([step["a"][0] for step in steps]),), "b": np.array([step["b"] for step in steps])}
    found = as_demonstration(GOOD | {"observations": columns}, space, ENV.action_space)
    np.testing.assert_allclose(found.obs, [gym.spaces.flatten(space, step) for step in steps])


@pytest.mark.filterwarnings("ignore")
def test_a_minari_data_set_by_id_or_folder(monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    episodes = [
        EpisodeBuffer(
            observations=np.float32([(n, t) for t in range(3)]),
            actions=np.array([1, 2]),
            rewards=[0, 0],
            terminations=[False, n == 0],
            truncations=[False, n == 1],
        )
        for n in range(2)
    ]
    minari.create_dataset_from_buffers("toy/set-v0", episodes, **vars(ENV))
    for path in ("toy/set-v0", "minari/toy/set-v0"):
        rows = np.column_stack(pool(capacity=4, path=path).ring).tolist()
        assert sorted(rows) == [[0, 0, 0, 0], [0, 1, 1, 1], [1, 0, 0, 0], [1, 1, 1, 0]]

    metadata = Path("minari/toy/set-v0/data/metadata.json")
    metadata.write_text(json.dumps({k: v for k, v in json.loads(metadata.read_text()).items() if k != "action_space"}))
    with pytest.raises(dqn_vec.UserError, match="lacks the spaces"):
        pool(path="toy/set-v0")


def test_recording_gives_the_agents_own_actions_and_overwrites_nothing(capsys):
    dqn_vec.train(small(dqn_vec, "Line", run_dir="run"))
    demos.main(["run", "--output", "demos", "--episodes", "3"])
    agent = dqn_vec.load_policy("run").agent
    assert len(files := sorted(Path("demos").iterdir())) == 3
    with np.load(files[0]) as episode:
        assert (episode["actions"] == agent.greedy(episode["observations"][:-1]) - 1).all()
        assert episode["terminations"][-1] == (episode["observations"][-1].argmax() in (0, 8))
    assert "at most" in refusal(demos.main, ["run", "--output", "more", "--episodes", "1e12"], capsys)
    assert "already has" in refusal(demos.main, ["run", "--output", "demos"], capsys)
    assert "no file or folder" in refusal(demos.main, ["nowhere", "--output", "other"], capsys)


@pytest.mark.parametrize("capacity", [100, 6], ids=["fits", "rotates"])
@pytest.mark.parametrize("changed", range(4))
def test_a_saved_pool_refuses_any_changed_file_and_takes_a_copy(capacity, changed):
    write(4)
    saved = pool(capacity).state_dict()
    shutil.copytree("demos", "copy", copy_function=shutil.copy)
    (copied := pool(capacity, path="copy")).load_state_dict(saved)
    assert copied.is_exact
    write_episode(Path(f"demos/{changed}.npz"), [(9, t) for t in range(6)], [2] * 5, [0] * 5, True)
    with pytest.raises(dqn_vec.UserError, match="add --demos demos"):
        pool(capacity).load_state_dict(saved)


def write_minari(monkeypatch, observations, observation_space, action_space=ENV.action_space, **options):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    ends = {"terminations": [True], "truncations": [False]}
    episode = EpisodeBuffer(observations=observations, actions=np.array([1]), rewards=[0], **ends)
    spaces = {"observation_space": observation_space, "action_space": action_space}
    minari.create_dataset_from_buffers("set-v0", [episode], **spaces, **options)
    return "set-v0"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("observation_space", "action_space", "cause"), [
    (gym.spaces.Box(0, 1, (2,)), ENV.action_space, "has the observations"),
    (gym.spaces.Box(0, 99, (1, 2)), ENV.action_space, "has the observations"),
    (ENV.observation_space, gym.spaces.Discrete(2), "has the actions"),
])  # fmt: skip
def test_a_minari_data_set_of_other_spaces_is_refused(observation_space, action_space, cause, monkeypatch):
    observations = np.zeros((2, *observation_space.shape), np.float32)
    with pytest.raises(dqn_vec.UserError, match=cause):
        pool(path=write_minari(monkeypatch, observations, observation_space, action_space))


@pytest.mark.filterwarnings("ignore")
def test_a_minari_data_sets_mask_is_no_part_of_the_observation(monkeypatch):
    space = gym.spaces.Dict(board=ENV.observation_space, action_mask=gym.spaces.Box(0, 1, (2,), np.int8))
    observations = {"board": np.float32([[3, 4], [5, 6]]), "action_mask": np.ones((2, 2), np.int8)}
    assert pool(capacity=1, path=write_minari(monkeypatch, observations, space)).ring.obs.tolist() == [[3, 4]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("jpeg", [False, True])
def test_minaris_images_come_whole_or_not_at_all(jpeg, monkeypatch):
    env = SimpleNamespace(**vars(ENV) | {"observation_space": gym.spaces.Box(0, 255, (32, 32), np.uint8)})
    images = np.random.default_rng(0).integers(256, size=(2, 32, 32), dtype=np.uint8)
    name = write_minari(monkeypatch, images, env.observation_space, jpeg_encoding=jpeg)
    if jpeg:
        with pytest.raises(dqn_vec.UserError, match="jpeg_encoding=False"):
            pool(path=name, env=env)
    else:
        assert np.array_equal(pool(capacity=1, path=name, env=env).ring.obs[0], images[0].ravel())


def test_format_version_1_loads():
    shutil.copy(ROOT / "tests/formats/v1/demonstration.npz", "one.npz")
    rows = np.column_stack(pool(capacity=2, path="one.npz").ring).tolist()
    assert sorted(rows) == [[7, 0, 0, 0], [7, 1, 1, 1]]
