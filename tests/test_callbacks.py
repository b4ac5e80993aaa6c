"""Callbacks: when they are called, and that a resume gives them and the envs their state back."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, go_back, same_weights, scalars
from stable_baselines3.common.callbacks import CheckpointCallback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dqn_vec
from dqn_vec_extras import train

EXAMPLES = ROOT / "docs/examples/callbacks.py"


def short(**changes):
    settings = {"total_timesteps": 1200, "learning_starts": 100, "num_envs": 4, "batch_size": 4, "hidden_sizes": (8,),
                "eval_episodes": 1, "checkpoint_frequency": 700, "run_dir": "run", "train_frequency": 50}  # fmt: skip
    return train.Args(**settings | changes)


class Diary:
    def __init__(self):
        self.entries = []

    def on_start(self, run):
        self.entries.append(("start", run.global_step))

    def on_episode(self, run, env, episode):
        self.entries.append(("episode", env, episode.score, episode.length))

    def on_step(self, run):
        self.entries.append(("step", run.global_step, run.agent.updates))

    def on_evaluation(self, run, result):
        self.entries.append(("evaluation", run.global_step, result["eval_return"]))

    def on_end(self, run):
        self.entries.append(("end", run.summary["eval_return"]))

    def of(self, kind):
        return [entry[1:] for entry in self.entries if entry[0] == kind]


@pytest.mark.parametrize("vector_env", ["sync", "native"])
def test_each_is_called_at_its_time_and_changes_nothing(vector_env):
    diary = Diary()
    summary = train.train(short(vector_env=vector_env, eval_frequency=600), callbacks=[diary])
    assert diary.entries[0] == ("start", 0) and diary.entries[-1] == ("end", summary["eval_return"])
    assert diary.of("step") == [(step, max(0, step // 50 - 2)) for step in range(4, 1201, 4)]
    assert [step for step, _ in diary.of("evaluation")] == [600, 1200]
    envs, scores, lengths = zip(*diary.of("episode"), strict=True)
    assert len(scores) == summary["episodes"] and scores == lengths and set(envs) == {0, 1, 2, 3}
    assert np.mean(scores[-100:]) == summary["train_return"]
    train.train(short(vector_env=vector_env, run_dir="plain"))
    assert same_weights("run", "plain")


@pytest.mark.parametrize("event", ["on_step", "on_evaluation"])
def test_a_callback_can_stop_the_run(event):
    stopper = type("Stopper", (), {event: lambda self, run, *_: run.global_step >= 400 and run.stop()})()
    summary = train.train(short(eval_frequency=200), callbacks=[stopper])
    assert summary["global_step"] == summary["stopped_step"] == 400 and Path("run/train.cleanrl_model").exists()
    assert train.train(short(eval_frequency=200, auto_resume=True), callbacks=[stopper])["global_step"] == 400


@pytest.mark.parametrize("vector_env", ["sync", "async", "native"])
def test_the_docs_curriculum_resumes_exactly(vector_env):
    settings = {"callbacks": (f"{EXAMPLES}:Curriculum(enough=5, least_force=1)",), "vector_env": vector_env}
    train.train(short(run_dir="whole", **settings))
    steps, forces = scalars("whole")["curriculum/force"]
    assert forces[:3] == [9, 8, 7]
    just_after_a_change = steps[1] + 8  # so that the running episodes have had both forces
    train.train(short(checkpoint_frequency=just_after_a_change, keep_checkpoints=9, **settings))
    go_back("run", len(list(Path("run/checkpoints").glob("step_*"))) - 1)
    dqn_vec.main(["--resume", "run"])
    assert json.loads(Path("run/summary.json").read_text())["reproducible"]
    assert same_weights("whole", "run") and scalars("run")["curriculum/force"] == (steps, forces)


def test_the_docs_plot_reaches_tensorboard():
    train.train(short(callbacks=(f"{EXAMPLES}:PlotValues",), eval_frequency=600))
    assert [image.step for image in EventAccumulator("run").Reload().Images("values")] == [600, 1200]


class Meddler:
    """Sets itself up in `on_start`, keeps a file, and reaches into the envs by itself."""

    def on_start(self, run):
        self.steps = 0
        self.file = open("steps.txt", "a")
        self.run = run

    def on_step(self, run):
        self.steps += 1
        if self.steps == 174:
            for env in run.envs.vector.unwrapped.envs:
                env.unwrapped.x_threshold = 1e-3 * self.steps

    def on_end(self, run):
        self.file.close()


def test_state_from_on_start_and_direct_changes_to_envs_come_back():
    first, second = Meddler(), Meddler()
    train.train(short(run_dir="whole"), callbacks=[first])
    train.train(short(), callbacks=[Meddler()])
    go_back("run")
    with pytest.raises(dqn_vec.UserError, match=r"had the callbacks \['Meddler'\]"):
        train.train(train.Args(resume="run"))
    with pytest.raises(dqn_vec.UserError, match="and these are"):
        train.train(train.Args(resume="run"), callbacks=[Diary()])
    train.train(train.Args(resume="run"), callbacks=[second])
    assert second.steps == first.steps == 300 and same_weights("whole", "run")


class Tinkerer:
    """Sets a first level in `on_start`, and later changes the level, a setting, the rate and what is learned."""

    def on_start(self, run):
        run.envs.vector.set_attr("force_mag", 5.0)
        run.agent.params[0].requires_grad_(False)
        run.agent.params[0].data.mul_(2)

    def on_step(self, run):
        if run.global_step == 400:
            run.envs.vector.set_attr("force_mag", 10.0)
            run.agent.params[0].requires_grad_(True)
            run.agent.params[1].requires_grad_(False)
            run.args.gamma = 0.5
        if run.global_step % 200 == 0:
            run.agent.optimizer.param_groups[0]["lr"] = 1 / run.global_step


@pytest.mark.parametrize("vector_env", ["sync", "async", "native"])
def test_what_a_callback_has_changed_of_the_run_comes_back(vector_env):
    train.train(short(run_dir="whole", vector_env=vector_env), callbacks=[Tinkerer()])
    train.train(short(vector_env=vector_env), callbacks=[Tinkerer()])
    go_back("run")
    summary = train.train(train.Args(resume="run"), callbacks=[Tinkerer()])
    assert summary["reproducible"] and same_weights("whole", "run")


def test_the_learning_rate_follows_the_setting_and_a_change_that_annealing_would_undo_is_refused():
    starter = type("Starter", (), {"on_start": lambda self, run: setattr(run.args, "learning_rate", 0.01)})()
    train.train(short(), callbacks=[starter])
    train.train(short(run_dir="plain", learning_rate=0.01))
    assert same_weights("run", "plain")
    with pytest.raises(dqn_vec.UserError, match="--anneal-lr sets"):
        train.train(short(run_dir="annealed", anneal_lr=True), callbacks=[Tinkerer()])


def test_a_callbacks_own_state_dict_is_used():
    class Counter:
        count = 0

        def on_step(self, run):
            self.count += 1

        def state_dict(self):
            return {"doubled": 2 * self.count}

        def load_state_dict(self, state):
            self.count = 1000 + state["doubled"] // 2

    train.train(short(), callbacks=[Counter()])
    go_back("run")
    train.train(train.Args(resume="run"), callbacks=[counter := Counter()])
    assert counter.count == 1300


@pytest.mark.parametrize(("callback", "cause"), [
    (Diary, "is a class"), (print, "has none of"),
    (CheckpointCallback(10, "unused"), r"on_step must take \(self, run\)"),
    (type("Level", (), {"on_start": lambda self, run: run.envs.vector.set_attr("levle", 3)})(), "no attribute 'levle'"),
    (type("Typo", (Diary,), {"on_episode_end": print})(), "did you mean on_episode"),
])  # fmt: skip
def test_what_would_never_be_called_is_refused(callback, cause):
    with pytest.raises(dqn_vec.UserError, match=cause):
        train.train(short(), callbacks=[callback])
