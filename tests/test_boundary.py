"""Envs as people write them are read rightly, or refused with the cause."""

import collections
import enum
import itertools
import random
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import go_back, same_weights, scalars, small, stored
from hypothesis import given
from hypothesis import strategies as st

import dqn_vec
import dqn_vec_atari
from dqn_vec_runtime.envs.checking.rehearsal import Findings, rehearse
from dqn_vec_runtime.envs.loading import video
from dqn_vec_runtime.envs.resuming.freezing import freeze, thaw

FOLDERS = (f"run-{number}" for number in itertools.count())


def train(env, **changes):
    brief = {"total_timesteps": 160, "learning_starts": 80, "batch_size": 8, "hidden_sizes": (8,), "eval_episodes": 4}
    return dqn_vec.train(dqn_vec.Args(env_id=env, **brief | {"run_dir": next(FOLDERS)} | changes))


def findings(env_id, **changes):
    args = dqn_vec.checked(dqn_vec.Args(env_id=env_id, **changes))
    return rehearse([partial(dqn_vec.make_env, args, index, 2, "training", None) for index in range(2)], 1)


class Cue(gym.Env):
    """Five steps, each of which shows a number below 4 and pays 1."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def look(self):
        return int(self.np_random.integers(4))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.begin(seed)
        return self.look(), self.info()

    def step(self, action):
        self.steps += 1
        return self.look(), self.pay(action), self.steps == 5, False, self.info()

    def begin(self, seed):
        pass

    def pay(self, action):
        return 1.0

    def info(self):
        return {}


def cue(**methods):
    return type("Changed", (Cue,), methods)


# ---- Masks and rewards


def only_the_second(env, action):
    assert action == 1, "an illegal move"
    return 1.0


def masked_in_obs():
    space = spaces.Dict(cue=spaces.Box(0, 3, (1,)), action_mask=spaces.MultiBinary(2))
    return cue(observation_space=space, pay=only_the_second,
               look=lambda _: {"cue": np.float32([0]), "action_mask": np.int8([0, 1])})  # fmt: skip


@pytest.mark.parametrize("wrappers", [(), ("FrameStackObservation(3)",), ("FlattenObservation",)])
def test_a_mask_in_the_observation_is_used_under_any_wrapper(wrappers):
    env = masked_in_obs()
    summary = train(env, wrappers=wrappers)
    policy = dqn_vec.load_policy(summary["run_dir"], env_id=env)
    obs, info = policy.make_env().reset()
    assert summary["eval_return"] == 5 and policy(obs, info["action_mask"]) == 1


def test_a_model_that_has_left_its_folder_still_plays_legal_moves():
    env = cue(pay=only_the_second, info=lambda _: {"action_mask": [False, True]})
    model = shutil.copy(Path(train(env)["run_dir"], "dqn_vec.cleanrl_model"), ".")
    assert dqn_vec.train(dqn_vec.Args(evaluate=model, env_id=env, eval_epsilon=1.0))["eval_return"] == 5


@pytest.mark.parametrize("illegal", [-np.inf, -1e9, np.nan, np.inf])
def test_a_mask_that_may_be_additive_is_refused(illegal):
    with pytest.raises(dqn_vec.UserError, match="1 or true where legal"):
        train(cue(info=lambda _: {"action_mask": np.array([illegal, 0.0])}))


def test_a_mask_from_under_a_wrapper_of_actions_is_not_guessed_at():
    def swapped():
        return gym.wrappers.TransformAction(cue(action_masks=lambda _: [0, 1])(), lambda action: 1 - action, None)

    with pytest.raises(dqn_vec.UserError, match="changes its actions"):
        train(swapped)
    assert not train(cue(action_masks=False))["used_masks"]  # an option of the env's


def test_a_mask_that_comes_only_after_the_reset_is_not_passed_over():
    late = cue(info=lambda env: {"action_mask": [0, 1]} if env.steps else {})
    with pytest.raises(dqn_vec.UserError, match="--no-action-masks"):
        train(late)
    assert train(late, action_masks=False)["updates"] == train(cue(info=lambda _: {"action_mask": None}))["updates"]


@pytest.mark.parametrize(("env", "asked", "clipped"), [("Walk", None, False), ("Walk", True, True),
                                                       ("FakeGame", None, True)])  # fmt: skip
def test_only_ales_rewards_are_clipped_unless_asked(env, asked, clipped):
    dqn_vec_atari.train(small(dqn_vec_atari, env, clip_rewards=asked, learning_starts=230, run_dir="run"))
    assert (set(stored("run", "rewards").tolist()) <= {-1, 0, 1}) == clipped


@pytest.mark.parametrize("vector_env", ["sync", "async"])
def test_returns_are_the_envs_own_and_learning_has_the_wrappers(vector_env):
    env = cue(pay=lambda *_: 100)
    summary = train(env, wrappers=("ClipReward(-1, 1)", "TimeLimit(4)"), vector_env=vector_env, num_envs=2)
    assert summary["train_return"] == summary["eval_return"] == 400
    assert set(stored(summary["run_dir"], "rewards").tolist()) == {1}
    played = dqn_vec.load_policy(summary["run_dir"], env_id=env).make_env()
    assert played.reset() and played.step(0)[1] == 100


def test_a_vector_reward_counts_once_a_wrapper_has_made_it_a_number():
    Path("mine.py").write_text(
        "import gymnasium\ndef Weigh(env, by):\n"
        "    assert by.shape == (2,)\n    return gymnasium.wrappers.TransformReward(env, lambda r: r @ by)\n"
    )
    summary = train(cue(pay=lambda *_: np.array([1, 10])), wrappers=("mine.py:Weigh([2, 3])", "ClipReward(0, 1)"))
    assert summary["eval_return"] == 5 * 32


def test_normalized_rewards_are_not_reported_and_normalized_observations_are_refused():
    assert train(lambda: gym.wrappers.NormalizeReward(Cue()))["eval_return"] == 5
    with pytest.raises(dqn_vec.UserError, match="use --normalize-obs"):
        train("CartPole-v1", wrappers=("NormalizeObservation",))


@pytest.mark.parametrize(
    ("text", "words"),
    [("TransformReward(2)", "check --wrappers"), (".rel:A", "whole name"), ("builtins:print", "must return"),
     ("FrameStackObservation(1000000000)", "10,000"), ("DiscretizeAction(bins=10000000000)", "10,000")],
)  # fmt: skip
def test_a_wrapper_that_cannot_work_gets_one_line(text, words):
    with pytest.raises(dqn_vec.UserError, match=words):
        train("CartPole-v1", wrappers=(text,))


# ---- Seeds and sharing


def next_level(env, seed, hold=1):
    env.count = 0 if seed is not None else env.count + 1
    env.level = env.count // hold % 4


def shows_level(hold=1, noise=0.0):
    def look(env):
        return np.float32([env.level, noise * env.np_random.random()])

    return cue(observation_space=spaces.Box(0, 4, (2,)), look=look, pay=lambda env, _: env.level,
               begin=lambda env, seed: next_level(env, seed, hold))  # fmt: skip


@pytest.mark.parametrize(("hold", "noise"), [(1, 0.0), (2, 1.0)])
def test_an_env_that_a_seed_restarts_plays_all_its_levels_and_resumes_exactly(hold, noise):
    env = shows_level(hold, noise)
    summary = train(env, num_envs=2, eval_episodes=8, run_dir="whole", checkpoint_frequency=104)
    assert set(scalars("whole")["charts/episodic_return"][1]) == {0, 5, 10, 15} and summary["eval_return"] == 7.5
    assert dqn_vec.train(dqn_vec.Args(evaluate="whole", env_id=env))["eval_returns"] == summary["eval_returns"]
    go_back(shutil.copytree("whole", "run"))
    assert dqn_vec.train(dqn_vec.Args(resume="run", env_id=env))["reproducible"] and same_weights("run", "whole")


def own_generator(env, seed):
    env.own = random.Random(seed) if seed is not None else env.own


@pytest.mark.parametrize(
    "env",
    ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "FrozenLake-v1", "CliffWalking-v1", "Blackjack-v1",
     cue(begin=own_generator, look=lambda env: env.own.randrange(4)), cue(look=lambda _: np.random.randint(4)),
     cue(begin=lambda env, seed: setattr(env, "level", (seed or 0) % 4), look=lambda env: env.level)],
)  # fmt: skip
def test_the_rehearsal_finds_nothing_in_a_sound_env(env):
    assert findings(env) == Findings(has_masks=False)


def test_an_env_that_goes_through_its_data_is_scored_on_more_than_the_start_of_it():
    def begin(env, seed):
        env.row = getattr(env, "row", -1) + 1

    assert train(cue(begin=begin, pay=lambda env, _: env.row))["eval_returns"] == [0, 5, 10, 15]


@pytest.mark.parametrize("vector_env", ["sync", "async"])
def test_an_env_that_ignores_its_seed_trains_and_is_not_called_reproducible(vector_env):
    unseeded = cue(look=lambda _: int(np.random.default_rng().integers(4)))
    assert not train(unseeded, vector_env=vector_env, num_envs=2)["reproducible"]
    assert train(Cue, vector_env=vector_env, num_envs=2)["reproducible"]


@pytest.mark.skipif(sys.platform != "linux" or "jax" in sys.modules, reason="needs a fork")
def test_the_rehearsal_leaves_no_trace_in_what_the_envs_module_remembers(capfd):
    seeds = []
    train(cue(begin=lambda _, seed: seeds.append(seed) or print("a reset")), num_envs=1, total_timesteps=4)
    assert seeds[0] == dqn_vec.derive_seed(1, dqn_vec.TRAIN_EPISODES, 0)
    assert capfd.readouterr().out.count("a reset") == len(seeds)


def shares_a_simulator():
    world = {}

    def look(env):
        world["time"] = world["time"] + 1 if env.steps else 0
        return world["time"] % 4

    return cue(look=look)


@pytest.mark.parametrize("changes", [{}, {"num_envs": 1, "eval_frequency": 80}])
def test_copies_that_share_state_are_refused_with_a_way_that_works(changes):
    one = Cue()
    for env in (shares_a_simulator(), lambda: one, lambda: gym.wrappers.TimeLimit(one, 9)):
        with pytest.raises(dqn_vec.UserError, match="--vector-env async"):
            train(env, **changes)
    assert train(shares_a_simulator(), **changes | {"num_envs": 2, "vector_env": "async"})["eval_return"] == 5
    assert train(shares_a_simulator(), num_envs=1)["eval_return"] == 5


def test_each_copy_gets_its_own_kwargs_and_inner_env():
    def counting(config):
        seen = config["seen"]
        return cue(begin=lambda *_: seen.clear(), pay=lambda *_: seen.append(0) or len(seen))()

    assert train(counting, env_kwargs={"config": {"seen": []}})["eval_return"] == 1 + 2 + 3 + 4 + 5
    assert train(partial(gym.Wrapper, Cue()))["eval_return"] == 5
    run_dir = train(gym.Wrapper, env_kwargs={"env": Cue()})["run_dir"]
    with pytest.raises(dqn_vec.UserError, match="env_kwargs.env, which was not saved"):
        dqn_vec.load_policy(run_dir, env_id=gym.Wrapper)


@pytest.mark.parametrize("vector_env", ["sync", "async"])
def test_a_layout_that_is_drawn_in_the_constructor_is_the_same_everywhere(vector_env):
    def build(env):
        env.prize = np.random.rand() + random.random() + torch.rand(()).item()

    env = cue(__init__=build, pay=lambda env, _: env.prize)
    summary = train(env, vector_env=vector_env, num_envs=2, seed=3)
    again = dqn_vec.train(dqn_vec.Args(evaluate=summary["run_dir"], env_id=env, seed=9))
    prize = dqn_vec.load_policy(summary["run_dir"], env_id=env).make_env().unwrapped.prize
    assert [summary["train_return"], summary["eval_return"], again["eval_return"]] == pytest.approx([5 * prize] * 3)


def test_an_env_that_builds_a_network_leaves_the_agents_as_a_lone_script_draws_it():
    summary = train(cue(__init__=lambda env: setattr(env, "rival", torch.nn.Linear(2, 2))), learning_starts=160)
    torch.manual_seed(1)
    *_, first_layer = [torch.nn.Linear(2, 2) for _ in range(8)] + [torch.nn.Linear(4, 8)]
    weights = torch.load(Path(summary["run_dir"], "dqn_vec.cleanrl_model"))
    assert torch.equal(weights["network.0.weight"], first_layer.weight)


def test_an_env_that_waits_for_a_thread_or_holds_shared_rules_trains():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        assert train(cue(pay=lambda *_: pool.submit(float, 1).result()))["eval_return"] == 5
    rules = Cue()
    assert train(cue(__init__=lambda env: setattr(env, "rules", rules)))["eval_return"] == 5


# ---- What is declared


def grow(env, seed):
    env.action_space = spaces.Discrete(3)


@pytest.mark.parametrize(
    ("env", "words"),
    [(cue(begin=grow), "changed its spaces"),
     (cue(observation_space=spaces.Dict(a=spaces.Discrete(2)), look=lambda _: {"a": 0, "b": 1}), "keys \\['a', 'b'\\]"),
     *((cue(step=lambda *_, flag=flag: (0, 1.0, flag, False, {})), "no bool") for flag in (0.5, "False", None, [0, 0])),
     (cue(step=lambda *_: (0, False, 1.0, False, {})), "no bool")],
)  # fmt: skip
def test_what_does_not_fit_the_declaration_is_refused(env, words):
    with pytest.raises(dqn_vec.UserError, match=words):
        train(env)


@pytest.mark.parametrize("flag", [1, 1.0, np.True_, np.array([True]), torch.tensor(True)])
def test_an_end_that_only_looks_different_is_an_end(flag):
    assert train(cue(step=lambda *_: (0, 1.0, flag, 0, {})))["episodes"] == 160


def test_parts_in_another_order_are_refused_wherever_the_weights_go():
    def ordered(keys):
        space = spaces.Dict([(key, spaces.Discrete(2)) for key in keys])
        return cue(observation_space=space, look=lambda _: dict.fromkeys(keys, 0))()

    run_dir = train(ordered, env_kwargs={"keys": ["a", "b"]})["run_dir"]
    for way in ("evaluate", "init_from"):
        with pytest.raises(dqn_vec.UserError, match="in the order"):
            dqn_vec.train(dqn_vec.Args(env_id=ordered, env_kwargs={"keys": ["b", "a"]}, **{way: run_dir}))


@pytest.mark.parametrize(
    ("env", "changes"),
    [("MountainCar-v0", {"wrappers": ("TimeLimit(300)",)}),
     (lambda: gym.make("MountainCar-v0"), {"env_kwargs": {"max_episode_steps": 300}})],
)  # fmt: skip
def test_the_time_limit_that_was_asked_for_holds(env, changes):
    assert train(env, eval_episodes=1, **changes)["eval_return"] == -300


def test_ales_own_limit_gives_way_to_a_longer_one():
    args = dqn_vec_atari.Args(env_id="PongNoFrameskip-v4", wrappers=("TimeLimit(200000)",))
    env = dqn_vec_atari.make_env(args, 0, 1, "scoring", None)
    assert env.unwrapped.ale.getInt("max_num_frames_per_episode") == 0 and env.cap == np.inf


def test_an_evaluation_runs_to_the_envs_own_limit_unless_a_cap_is_typed():
    endless = cue(step=lambda *_: (0, 1.0, False, False, {}))
    long = {"env_kwargs": {"max_episode_steps": 10_050}, "eval_episodes": 1, "eval_epsilon": 1.0}
    assert [train(endless, **long, eval_max_steps=cap)["eval_return"] for cap in (None, 70)] == [10_050, 70]


def test_a_flag_that_is_missing_is_false_and_other_figures_come_with_their_count(capsys):
    def info(env):
        wins = env.steps == 5 and env.np_random_seed % 3 == 0
        return {"won": True, "is_success": True, "margin": 7} if wins else {}

    summary = train(cue(info=info), log_info=("won", "is_success", "margin"), eval_episodes=30)
    wins = sum(dqn_vec.derive_seed(1, dqn_vec.EVAL_EPISODES, episode) % 3 == 0 for episode in range(30))
    assert summary["eval_won"] == summary["eval_is_success"] == pytest.approx(wins / 30) and 0 < wins < 30
    assert (summary["eval_margin"], summary["eval_margin_count"]) == (7, wins)
    assert f"over the {wins} that gave it" in capsys.readouterr().out
    assert set(scalars(summary["run_dir"])["info/is_success"][1]) == {0, 1}


# ---- State between episodes


Day = enum.Enum("Day", "ODD EVEN")


class Teacher:
    lessons = 0


class Curriculum(Cue):
    """Each kind of attribute counts the episodes, and none shows before an episode's last step."""

    def __init__(self, large=False):
        self.table, self.seen, self.teacher = np.zeros(10**6 if large else 3), collections.Counter(), Teacher()
        self.own, self.recent, self.name = np.random.default_rng(0), collections.deque(maxlen=2), ""
        self.day, self.levels = Day.ODD, [np.zeros((20, 20)) for _ in range(100)]
        self.graph = {"neighbours": []}
        self.graph["neighbours"].append(self.graph)
        self.port = id(self)  # which a new copy must keep for itself

    def begin(self, seed):
        assert self.port == id(self)
        self.table[1] += 1
        self.seen["any"] += 1
        self.teacher.lessons += 1
        self.recent.append(self.own.random())
        self.name += "x"
        self.day = Day(1 + (self.day is Day.ODD))

    def pay(self, action):
        kept = self.table[1] + self.seen["any"] + self.seen["none"] + self.teacher.lessons + len(self.name)
        return (self.steps == 5) * (kept + sum(self.recent) + self.day.value)


@pytest.mark.parametrize(("vector_env", "large"), [("sync", False), ("async", False), ("sync", True)])
def test_plain_attributes_come_back_on_a_resume_and_what_is_lost_shows(vector_env, large):
    train(Curriculum, env_kwargs={"large": large}, num_envs=2, vector_env=vector_env, checkpoint_frequency=104,
          run_dir="whole")  # fmt: skip
    go_back(shutil.copytree("whole", "run"))
    summary = dqn_vec.train(dqn_vec.Args(resume="run", env_id=Curriculum))
    assert summary["reproducible"] == same_weights("run", "whole") == (not large)


def test_a_growing_list_of_objects_makes_a_resume_not_reproducible():
    env = cue(__init__=lambda env: setattr(env, "past", []), begin=lambda env, _: env.past.append(object()))
    train(env, num_envs=1, checkpoint_frequency=104, run_dir="run")
    go_back("run")
    assert not dqn_vec.train(dqn_vec.Args(resume="run", env_id=env))["reproducible"]


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5)


@given(st.recursive(SCALARS, lambda one: st.lists(one) | st.tuples(one) | st.dictionaries(SCALARS, one), max_leaves=9))
def test_a_plain_value_thaws_as_it_was(value):
    assert repr(thaw(freeze(value))) == repr(value)


def test_a_video_ends_before_its_frames_fill_the_memory(monkeypatch):
    moviepy = pytest.importorskip("moviepy")
    monkeypatch.setattr(video, "MAX_BYTES", 5 * 32 * 32 * 3)
    dqn_vec.train(small(dqn_vec, "Counter", {"length": 50}, capture_video=True, total_timesteps=4, eval_episodes=1,
                        run_dir="run"))  # fmt: skip
    with moviepy.VideoFileClip("videos/run-eval/rl-video-episode-0.mp4") as clip:
        assert clip.n_frames <= 7
