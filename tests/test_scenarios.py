import json
import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from helpers import Program, flags, go_back, refusal, same_weights, small
from probe_envs import Echo, read_number, streamed

import dqn_vec
from benchmarks.measure import streaming
from dqn_vec_extras.scenarios import ScenarioError, ScenarioStream, contents
from dqn_vec_extras.scenarios.listing import digest, list_files
from dqn_vec_extras.scenarios.sizes import size_in_memory
from dqn_vec_runtime.folder.tensors import list_checkpoints


def write(count, invalid=(), folder="set"):
    Path(folder).mkdir(exist_ok=True)
    for number in range(count):
        Path(folder, f"{number}.txt").write_text(f"junk {number}" if number in invalid else str(number))
    return folder


def draws(count, folder="set", loader=read_number, **options):
    with closing(ScenarioStream(Echo(), folder, loader, **options)) as env:
        return [int(env.reset()[0][0]) for _ in range(count)]


def test_each_pass_is_a_new_seeded_order_of_the_whole_shard():
    write(12)
    first, second = np.reshape(draws(24, held_out=0), (2, 12)).tolist()
    assert sorted(first) == sorted(second) == list(range(12)) and first != second
    assert draws(12, held_out=0) == first != draws(12, held_out=0, seed=1)


@pytest.mark.parametrize("backend", ["sync", "async"])
def test_shards_are_disjoint_under_autoreset_and_other_wrappers(backend):
    args = small(dqn_vec, "streamed", {"folder": write(20), "held_out": 0.2}, vector_env=backend)
    seen = {}
    held_out = small(dqn_vec, "streamed", args.env_kwargs, eval_episodes=4)
    for purpose, settings in [("training", args), ("scoring", held_out), ("choosing", held_out)]:
        with closing(dqn_vec.Envs(settings, purpose=purpose)) as envs:
            envs.reset()
            shown = np.array([envs.step(np.zeros(4, int)).obs[:, 0] for _ in range(12)])
        seen[purpose] = [set(column) for column in shown.T.tolist()]
    assert [len(shard) for shard in seen["training"]] == [4] * 4 and len(set().union(*seen["training"])) == 16
    assert sorted(file for shards in seen.values() for file in set().union(*shards)) == list(range(20))


def test_it_works_in_a_plain_vector_env():
    write(6)
    envs = gym.vector.SyncVectorEnv(
        [lambda i=i: streamed("set", held_out=0, env_index=i, num_envs=3) for i in range(3)]
    )
    shown = [envs.reset()[0][:, 0]] + [envs.step(np.zeros(3, int))[0][:, 0] for _ in range(4)]
    assert sorted([*shown[0], *shown[4]]) == list(range(6))


def test_evaluation_plays_the_same_files_whatever_the_seed_and_env_count():
    write(40, invalid=range(0, 40, 3))
    alone = draws(12, evaluation=True, held_out=0.25)
    shared = [draws(4, evaluation=True, held_out=0.25, seed=7, env_index=i, num_envs=3) for i in range(3)]
    assert np.transpose(shared).ravel().tolist() == alone


def splits(count, **options):
    """The files that test, validation and training meet."""
    met = []
    for place in ({"evaluation": True}, {"evaluation": True, "validation": True}, {}):
        with closing(ScenarioStream(Echo(), "set", read_number, **options)) as env:
            env.run_state.update(place)
            met.append({int(env.reset()[0][0]) for _ in range(2 * count)})
    return met


def by_hash(count):
    return sorted(range(count), key=lambda number: digest(f"{number}.txt"))


@pytest.mark.parametrize(("count", "held_out", "sizes"), [
    (3, 0.1, [1, 1, 1]), (12, 0.1, [1, 1, 10]), (40, 0.1, [2, 2, 36]), (20, 0.25, [3, 2, 15]), (5, 0.99, [2, 2, 1]),
])  # fmt: skip
def test_three_splits_share_no_file(count, held_out, sizes):
    write(count)
    test, validation, training = splits(count, held_out=held_out)
    assert [len(test), len(validation), len(training)] == sizes and len(test | validation | training) == count
    assert training == set(by_hash(count)[-len(training) :])


@pytest.mark.parametrize("invalid", range(4))
def test_each_split_gets_a_valid_file_wherever_the_invalid_one_falls(invalid):
    write(4, invalid=[invalid])
    assert sorted(file for split in splits(4) for file in split) == sorted(set(range(4)) - {invalid})


@pytest.mark.parametrize(("count", "invalid"), [(1, []), (2, []), (4, [0, 3])])
def test_too_few_valid_files_are_refused_unless_none_is_held_out(count, invalid, capsys):
    args = small(dqn_vec, "streamed", {"folder": write(count, invalid)})
    assert "set held_out to 0" in refusal(dqn_vec.main, flags(args), capsys)
    assert splits(count, held_out=0) == [set(range(count)) - set(invalid)] * 3


def test_a_run_of_an_earlier_release_keeps_its_training_files():
    with closing(ScenarioStream(Echo(), write(12), read_number)) as env:
        env.run_state["scenario_stream"] = {"files": env.listing.fingerprint, "passes": 0, "cursor": 0, "skipped": {}}
        assert {int(env.reset()[0][0]) for _ in range(11)} == set(by_hash(12)[1:])


def test_an_invalid_file_is_named_once_and_counted(capsys):
    with closing(ScenarioStream(Echo(), write(5, invalid=[3]), read_number, held_out=0)) as env:
        infos = [env.reset()[1] for _ in range(12)]
        assert {info["scenario_file"][0] for info in infos} == set("0124") and infos[-1]["scenarios_skipped"] == 1
        assert list(env.skipped) == ["3.txt"]
    (line,) = capsys.readouterr().err.splitlines()
    assert "3.txt" in line and "'junk 3'" in line


@pytest.mark.parametrize("backend", ["sync", "async"])
def test_fewer_files_than_envs_train_with_one_warning(backend):
    args = small(dqn_vec, "streamed", {"folder": write(3, invalid=[1]), "held_out": 0}, num_envs=5, vector_env=backend)
    code, output = Program(dqn_vec, [*flags(args), "--eval-episodes", "1"]).wait()
    assert code == 0 and output.count("1.txt") == 1, output


@pytest.mark.parametrize(("options", "cause"), [
    ({"folder": "bad"}, "no valid scenario file (2 tried"), ({"folder": "nowhere"}, "not a folder"),
    ({"folder": "set", "pattern": "*.xml"}, "none matches '*.xml'"), ({"folder": "set", "held_out": 1}, "held_out 1"),
    ({"folder": "set", "cache_bytes": "1GB"}, "cache_bytes '1GB'"),
])  # fmt: skip
def test_refusals(options, cause, capsys):
    write(2), write(2, invalid=[0, 1], folder="bad")
    assert cause in refusal(dqn_vec.main, flags(small(dqn_vec, "streamed", options)), capsys)


def test_a_rehearsal_is_silent_and_hands_its_listing_on(capsys):
    with closing(ScenarioStream(Echo(), write(4, invalid=[1]), read_number, held_out=0)) as env:
        env.run_state["rehearsal"] = True
        assert {int(env.reset()[0][0]) for _ in range(6)} == {0, 2, 3} and not capsys.readouterr().err
    write(5, invalid=[1])
    assert set(draws(6, held_out=0)) == {0, 2, 3} and "1.txt" in capsys.readouterr().err
    assert set(draws(8, held_out=0)) == {0, 2, 3, 4}


def test_files_that_vanish_end_in_an_error_and_not_a_loop():
    with closing(ScenarioStream(Echo(), write(3), read_number)) as env:
        env.reset()
        shutil.rmtree("set")
        with pytest.raises(ScenarioError, match="no longer"):
            env.reset()


@pytest.mark.parametrize(("cache_bytes", "loads_a_pass"), [(0, 10), (2 * 4500, 6), (1e9, 0)])
def test_the_cache_keeps_to_its_share_of_bytes_and_changes_no_episode(cache_bytes, loads_a_pass):
    class Heavy(int):
        nbytes = 1000

    loads, options = [], {"held_out": 0, "num_envs": 2}
    write(20)
    shown = draws(
        30, loader=lambda path: loads.append(path) or Heavy(read_number(path)), cache_bytes=cache_bytes, **options
    )
    assert len(loads) == 1 + 10 + 2 * loads_a_pass  # the first one checks the folder
    assert shown == draws(30, **options)


def test_open_files_are_not_cached():
    Path("set").mkdir()
    np.savez("set/one.npz", number=1)
    with closing(ScenarioStream(Echo(), "set", np.load, held_out=0, cache_bytes=1e9)) as env:
        env.run_state["seed"] = 0
        assert env.next_scenario()[1]["number"] == 1 and not env.cache


def test_two_streams_stack_and_take_the_first_resets_seed():
    def orders(seed):
        inner = ScenarioStream(Echo(), write(6), read_number, held_out=0)
        with closing(ScenarioStream(inner, write(4, folder="maps"), read_number, option="map", held_out=0)) as env:
            return [int(env.reset(seed=seed)[0][0]) for _ in range(6)]

    assert sorted(orders(1)) == list(range(6)) and orders(1) != orders(2)


def test_size_in_memory_follows_containers_objects_and_views():
    array = np.zeros(10**6, np.uint8)
    assert 2e6 < size_in_memory({"a": [array, array[:5]], "b": SimpleNamespace(c=bytes(10**6))}) < 2.01e6


def test_listing_descends_and_ignores_case_hidden_files_and_loops():
    for name in ["a/b/ONE.XML", "two.xml", "._two.xml", ".git/three.xml", "notes.txt"]:
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).touch()
    Path("set/a/loop").symlink_to("..")
    assert list_files(Path("set"), "*.xml") == ["a/b/ONE.XML", "two.xml"]


def test_a_resumed_run_carries_on_exactly(script, capsys):
    settings = {"env_kwargs": {"folder": write(23, invalid=[2, 9])}, "checkpoint_frequency": 100}
    script.train(small(script, "streamed", run_dir="whole", keep_checkpoints=9, **settings))
    shutil.copytree("whole", "broken")
    for path in list_checkpoints(Path("broken"))[1:]:
        path.unlink()
    script.train(script.Args(resume="broken"))
    assert same_weights("whole", "broken") and "bit-exact" not in capsys.readouterr().err


def test_a_resume_refuses_other_files_unless_they_are_typed(capsys):
    args = small(dqn_vec, "streamed", {"folder": write(12)}, run_dir="run", checkpoint_frequency=100)
    dqn_vec.train(args)
    go_back("run")
    Path("set").rename("elsewhere")
    for change in (lambda: write(13), lambda: Path("set/3.txt").write_text("4"), lambda: write(12, invalid=[5])):
        shutil.copytree("elsewhere", "set")
        change()
        assert "--env-kwargs folder changed" in refusal(dqn_vec.main, ["--resume", "run"], capsys)
        shutil.rmtree("set")
    shutil.copytree("elsewhere", "set", copy_function=shutil.copy)
    assert dqn_vec.train(dqn_vec.Args(resume="run"))["reproducible"]

    write(13)
    typed = dqn_vec.Args(resume="run", total_timesteps=244, env_kwargs=args.env_kwargs)
    assert not dqn_vec.train(typed)["reproducible"]
    assert not dqn_vec.train(dqn_vec.Args(resume="run", total_timesteps=248))["reproducible"]
    write(14)
    with pytest.raises(dqn_vec.UserError, match="folder changed"):
        dqn_vec.train(dqn_vec.Args(resume="run", total_timesteps=300))


def test_a_large_set_is_known_by_its_sizes_and_a_sample_of_its_bytes(monkeypatch):
    monkeypatch.setattr(contents, "MOST_BYTES", 12)
    monkeypatch.setattr(contents, "MOST_FILES", 2)

    def digest_of(*texts):
        for name, text in zip("abcd", texts, strict=True):
            Path(name).write_text(text)
        return contents.contents_digest(Path(), list("abcd"))

    text = "0123456789"
    edits = [("x123456789", text, text, text), (text, text, "012345678x", text), (text, text, text, text + "0")]
    assert len({digest_of(*texts) for texts in [[text] * 4, [text] * 4, *edits]}) == 4


def test_the_benchmark_watches_a_real_run():
    folder = streaming.write_recordings(Path("set"), 3, 800)
    env_id = f"{streaming.__file__}:make"
    figures = json.loads(json.dumps(streaming.watch(Path(), 80, env_id, {"folder": str(folder)})))
    assert min(figures.values()) > 0 and not Path("run").exists()


def test_copies_of_a_scenario_lie_in_its_split():
    write(40)
    for number in range(40):
        Path("set", f"{number} - Copy.txt").write_text(str(number))
    training = draws(64, held_out=0.2)
    test = draws(8, held_out=0.2, evaluation=True)
    assert len(set(training)) == 32 and len(set(test)) == 4 and set(training).isdisjoint(test)
    assert all(training.count(number) == 2 for number in training)
