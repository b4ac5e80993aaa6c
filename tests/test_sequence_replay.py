import json
import math
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from probe_envs import Counter, Labelled

from benchmarks.measure import sequence_sampling
from dqn_vec_atari import Step, UserError
from dqn_vec_extras.labels import CopyLabels, Label
from dqn_vec_extras.sequence_replay import SequenceReplay, TooFewWindows

LABELS = {"speed": Label(), "hit": Label((), bool), "a/map": Label((2, 2), np.uint8)}


@dataclass
class Episode:
    """The naive store. Every frame has a number of its own."""

    frames: list
    ids: list = field(default_factory=list)
    actions: list = field(default_factory=list)
    rewards: list = field(default_factory=list)
    end: str | None = None


class Both:
    """Feeds a replay and a naive list of episodes the same steps."""

    def __init__(self, num_envs=2, rows=10, shape=(2, 3), seed=0, end_chance=0.3, **options):
        self.replay = SequenceReplay(shape, LABELS, buffer_size=rows * num_envs, num_envs=num_envs, **options)
        self.n, self.shape, self.rng, self.end_chance = num_envs, shape, np.random.default_rng(seed), end_chance
        self.rows, self.frame_count, self.added = rows, 0, 0
        self.running = [Episode([self.new_frame()]) for _ in range(num_envs)]
        self.episodes = list(self.running)

    def new_frame(self):
        self.frame_count += 1
        return self.frame_count

    def pictures(self, numbers):
        numbers = np.array(numbers)
        return np.stack([np.resize([number % 256, number // 256], self.shape) for number in numbers]).astype(np.uint8)

    def labels_of(self, numbers):
        numbers = np.array(numbers)
        return {"speed": numbers / 4, "hit": numbers % 3 == 0, "a/map": np.tile(numbers[:, None, None] % 7, (1, 2, 2))}

    def restart(self, env, end):
        self.running[env].end = end
        self.episodes.append(Episode([self.new_frame()]))
        self.running[env] = self.episodes[-1]

    def step(self, count=1):
        for _ in range(count):
            actions, rewards = self.rng.integers(5, size=self.n), self.rng.integers(-1, 3, self.n).astype(float)
            done = self.rng.random(self.n) < self.end_chance
            terminated, obs = done & (self.rng.random(self.n) < 0.5), [episode.frames[-1] for episode in self.running]
            after = [self.new_frame() for _ in range(self.n)]
            for env, episode in enumerate(list(self.running)):
                episode.frames.append(after[env]), episode.ids.append(self.added + env)
                episode.actions.append(actions[env]), episode.rewards.append(rewards[env])
                if done[env]:
                    self.restart(env, "terminated" if terminated[env] else "truncated")
            info = self.labels_of([episode.frames[-1] for episode in self.running]) | {
                "final_info": self.labels_of(after)
            }
            self.replay.add(
                Step(self.pictures(obs), actions, rewards, self.pictures(after), terminated, done, {}, info)
            )
            self.added += self.n
        return self

    def abandon(self):
        """As a resume does with envs that it cannot rebuild."""
        self.replay.truncate(np.ones(self.n, bool))
        for env in range(self.n):
            self.restart(env, "abandoned")

    def expected(self, episodes, partial):
        horizon, history, oldest, windows = self.replay.horizon, self.replay.stack, self.added - self.rows * self.n, {}
        for episode in episodes:
            length = len(episode.ids)
            for t, first_id in enumerate(episode.ids):
                if first_id >= oldest and (t + horizon <= length or (partial and episode.end)):
                    steps = [min(t + k, length - 1) for k in range(horizon)]
                    after = [episode.frames[k + 1] for k in steps]
                    windows[first_id] = {
                        "history": self.pictures([episode.frames[max(0, k)] for k in range(t - history + 1, t + 1)]),
                        "past_actions": [episode.actions[k] if k >= 0 else -1 for k in range(t - history + 1, t)],
                        "actions": [episode.actions[k] for k in steps], "rewards": [episode.rewards[k] for k in steps],
                        "terminated": [k == length - 1 and episode.end == "terminated" for k in steps],
                        "frames": self.pictures(after), "mask": [t + k < length for k in range(horizon)],
                    } | self.labels_of(after)  # fmt: skip
        return windows


def assert_holds_exactly(sample, expected):
    windows = sample(len(expected))
    assert sorted(windows.ids.tolist()) == sorted(expected)
    for index, first_id in enumerate(windows.ids.tolist()):
        for name, values in expected[first_id].items():
            assert (windows._asdict() | windows.labels)[name][index].tolist() == np.array(values).tolist(), name
    with pytest.raises(TooFewWindows, match=f"{len(expected)} are valid"):
        sample(len(expected) + 1)


@st.composite
def filled(draw):
    horizon = draw(st.integers(1, 5))
    both = Both(draw(st.integers(1, 4)), horizon + draw(st.integers(0, 14)), draw(st.sampled_from([(2, 3), (2, 2, 3)])),
                draw(st.integers(0, 99)), draw(st.sampled_from([0, 0.15, 0.4, 1])), horizon=horizon,
                history=draw(st.integers(1, 4)), elite_by=draw(st.sampled_from(["return", "length"])))  # fmt: skip
    if both.step(draw(st.integers(0, 35))).added and draw(st.booleans()):
        both.abandon()
    return both.step(draw(st.integers(0, 8)))


@given(filled(), st.booleans())
def test_windows_are_exactly_those_of_a_naive_list_of_episodes(both, partial):
    newest_start = both.added - (both.replay.horizon - 1) * both.n
    expected = {key: window for key, window in both.expected(both.episodes, partial).items() if key < newest_start}
    assert_holds_exactly(lambda count: both.replay.sample_windows(count, partial), expected)


@given(filled(), st.booleans(), st.sampled_from([0.1, 0.5, 1]), st.sampled_from([None, -math.inf, 0, 2]))
def test_elite_windows_are_exactly_those_of_the_best_whole_episodes(both, partial, fraction, bar):
    def score(episode):
        return sum(episode.rewards) if both.replay.ranking.by == "return" else len(episode.ids)

    whole = [episode for episode in both.episodes if episode.end in ("terminated", "truncated")
             and episode.ids[0] >= both.added - both.rows * both.n]  # fmt: skip
    ranked = sorted(whole, key=lambda episode: (score(episode), episode.ids[-1]), reverse=True)
    floor = min(map(score, whole), default=0) if bar is None else bar
    elite = [episode for episode in ranked[: math.ceil(round(fraction * len(ranked), 6))] if score(episode) > floor]
    assert_holds_exactly(lambda n: both.replay.sample_elite(n, fraction, bar, partial), both.expected(elite, partial))


def test_sampling_is_uniform():
    replay = Both(rows=20, end_chance=0.15).step(50).replay
    counts = np.unique([replay.sample_windows(3).ids for _ in range(400)], return_counts=True)[1]
    mean = 1200 / replay.count_windows()
    assert len(counts) == replay.count_windows() and abs(counts - mean).max() < 4 * mean**0.5


def future(both):
    replay = both.step(3).replay
    batches = [replay.sample_windows(2, True), replay.sample_windows(replay.count_windows()), next(replay.sample(1)),
               replay.sample_elite(replay.count_elite(0.5), 0.5)]  # fmt: skip
    return json.dumps(batches, default=torch.Tensor.tolist)


@pytest.mark.parametrize("steps", [2, 37])
def test_a_loaded_replay_goes_on_as_the_saved_one(steps, monkeypatch):
    monkeypatch.setattr("dqn_vec_extras.sequence_replay.npz.PIECE_BYTES", 300)
    saved, loaded = (Both(horizon=2, batch_size=4, n_step=2).step(steps) for _ in range(2))
    saved.replay.sample_windows(1, partial=True)
    saved.replay.save("replay.npz")
    loaded.replay = SequenceReplay.load("replay.npz")
    assert future(saved) == future(loaded)


def test_format_version_1_loads():
    fresh, loaded = (Both(horizon=2, batch_size=4).step(25) for _ in range(2))
    loaded.replay = SequenceReplay.load(ROOT / "tests/formats/v1/sequence_replay.npz")
    assert future(fresh) == future(loaded)


def test_a_failed_save_keeps_the_old_file(monkeypatch):
    replay = Both().step(5).replay
    replay.save("replay.npz")
    before = Path("replay.npz").read_bytes()
    monkeypatch.setattr(np, "save", lambda *_, **__: open("/dev/full", "wb", buffering=0).write(b"x"))
    with pytest.raises(UserError, match="cannot write"):
        replay.save("replay.npz")
    assert Path("replay.npz").read_bytes() == before and len(list(Path().iterdir())) == 1


@pytest.mark.parametrize(("damage", "cause"), [
    ("cut", "not a zip"), ("version", "format_version 2"), ("pickle", "allow_pickle"), ("missing", "are missing"),
])  # fmt: skip
def test_a_damaged_file_is_refused(damage, cause):
    Both().step(5).replay.save("whole.npz")
    with zipfile.ZipFile("whole.npz") as whole, zipfile.ZipFile("bad.npz", "w") as bad:
        for name in whole.namelist():
            if damage == "version" and name == "replay.json":
                bad.writestr(name, json.dumps(json.loads(whole.read(name)) | {"format_version": 2}))
            elif name != "bulk/frames/0.npy" or damage not in ("pickle", "missing"):
                bad.writestr(name, whole.read(name))
            elif damage == "pickle":
                with bad.open(name, "w") as member:
                    np.save(member, np.array([Path()], object))
    if damage == "cut":
        Path("bad.npz").write_bytes(Path("whole.npz").read_bytes()[:999])
    with pytest.raises(ValueError, match=f"bad.npz.*{cause}"):
        SequenceReplay.load("bad.npz")


def record(labels, wrap=CopyLabels, mode=gym.vector.AutoresetMode.SAME_STEP, **options):
    def make(index):
        env = Labelled(pixels=True, **options)
        env.run_state["env_index"] = index
        return wrap(env, labels)

    envs = gym.vector.SyncVectorEnv([lambda i=i: make(i) for i in range(2)], autoreset_mode=mode)
    replay, obs = SequenceReplay((36, 36), labels, buffer_size=100, num_envs=2, horizon=2), envs.reset(seed=0)[0]
    for actions in np.random.default_rng(0).integers(2, size=(30, 2)):
        step = envs.step(actions)
        replay.record(obs, actions, *step)
        obs = step[0]
    return replay.sample_windows(replay.count_windows())


def test_it_records_a_gymnasium_vector_env():
    windows = record({"moved": Label((), bool), "level": Label(), "map": Label((4, 4), np.uint8)})
    assert torch.equal(windows.labels["moved"], windows.actions == 1) and windows.terminated.any()
    assert torch.equal(windows.labels["level"], (0.5 + windows.actions) * (windows.ids[:, None] % 2))
    assert torch.equal(windows.labels["map"][..., 0, 0].long(), 1 + windows.actions)
    assert torch.equal(windows.frames[:, :, 0, -1], windows.history[:, -1:, 0, -1] + torch.tensor([1, 2]).byte())


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        ({"level": Label()}, {"wrap": lambda env, _: env}, "CopyLabels"),
        ({"speed": Label()}, {}, "no label 'speed'"),
        ({"map": Label((3, 3), np.uint8)}, {}, r"shape \(4, 4\)"),
        ({"level": Label((), np.uint8)}, {}, "0 to 255"),
        ({}, {"mode": gym.vector.AutoresetMode.NEXT_STEP}, "SAME_STEP"),
    ],
)
def test_what_would_be_stored_wrongly_is_refused(labels, options, cause):
    with pytest.raises(ValueError, match=cause):
        record(labels, **options)


def test_no_window_spans_a_reset_by_hand():
    envs = gym.vector.SyncVectorEnv([lambda: Counter(pixels=True, length=9)], autoreset_mode="SameStep")
    replay, actions = SequenceReplay((36, 36), horizon=4, buffer_size=1e2, num_envs=1), np.zeros(1, int)
    for steps in (3, 4):
        obs = envs.reset()[0]
        for _ in range(steps):
            replay.record(obs, actions, *(step := envs.step(actions)))
            obs = step[0]
    assert replay.count_windows() == 1 and replay.sample_windows(1).ids == 3


def test_the_benchmark_counts_raw_bytes():
    figures = sequence_sampling.measure((1600,), rounds=2)["sizes"][1600]
    assert 1600 * (2 * 44**2 + 6) < figures["raw_bytes"] < 1.05 * 1600 * (2 * 44**2 + 6)


def test_a_replay_with_masks_loads_from_its_file():
    replay = SequenceReplay((2, 2), horizon=1, mask_size=2, buffer_size=4, num_envs=1)
    frames, never, mask = np.zeros((1, 2, 2), np.uint8), np.zeros(1, bool), np.array([[True, False]])
    replay.add(Step(frames, np.zeros(1, int), np.zeros(1), frames, never, never, {}, {}, ~mask, mask))
    replay.save("replay.npz")
    batch = SequenceReplay.load("replay.npz").gather(np.zeros(1, int))
    assert (batch.mask.tolist(), batch.next_mask.tolist()) == ([[True, False]], [[False, True]])


@pytest.mark.parametrize("horizon", [1, 3])
def test_a_step_that_was_only_a_reset_is_in_no_window_and_is_no_episode(horizon):
    """Each frame is its transition's id, as a float. Real steps pay -1, so a void one would be the best episode."""
    replay = SequenceReplay((1,), history=2, horizon=horizon, dtype=np.float32, buffer_size=40, num_envs=2)
    rng, void, real = np.random.default_rng(0), np.zeros(2, bool), []
    for row in range(35):
        ids, done = 2 * row + np.arange(2), void | (rng.random(2) < 0.3)
        obs = np.float32(ids + 0.5)[:, None]
        replay.add(Step(obs, ids, void - 1.0, obs + 2, done, done, {}, {}, void=void))
        real += ids[~void & (ids >= 30)].tolist()
        void = done & ~void
    replay.save("replay.npz")
    for each in (replay, SequenceReplay.load("replay.npz")):
        windows = each.sample_windows(each.count_windows(partial=True), partial=True)
        assert sorted(windows.ids.tolist()) == [first for first in real if first < 70 - 2 * (horizon - 1)]
        assert (windows.history[:, -1, 0] == windows.ids + 0.5).all() and len(real) < 36
        elite = each.sample_elite(each.count_elite(1, -99, partial=True), 1, -99, partial=True)
        for drawn in (elite, each.sample_windows(each.count_windows())):
            assert len(drawn.ids) and (drawn.rewards == -1).all()
