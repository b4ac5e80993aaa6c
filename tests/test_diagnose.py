"""Runs that are broken on purpose are named, and the command that is then printed mends them."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, go_back, refusal, small
from PIL import Image

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import demos, diagnose, gail, multi_input, offline, rainbow, recurrent, self_imitation
from dqn_vec_extras.diagnose.playing import Trajectory

QUICK = {
    "total_timesteps": 300, "learning_starts": 20, "train_frequency": 3, "target_network_frequency": 30,
    "buffer_size": 1000, "batch_size": 32, "hidden_sizes": (16,), "learning_rate": 0.008, "num_envs": 4,
    "eval_episodes": 12, "log_frequency": 100, "run_dir": "run", "device": "cpu",
}  # fmt: skip
FOR_EVER = {"gamma": 1.0, "total_timesteps": 700, "target_network_frequency": 3, "eval_max_steps": 4}
DITHERING = {"end_e": 0.5, "total_timesteps": 1200, "n_step": 5, "gamma": 0.9, "train_frequency": 10}
IMPATIENT = {"gamma": 0.3, "n_step": 5, "total_timesteps": 800, "train_frequency": 8}
FORGETFUL = {"buffer_size": 32, "exploration_fraction": 0.2}
FAULTS = [  # the words of the finding, the task, its arguments, the settings, and the task's best return
    ("No updates", "Signs", {}, {"learning_starts": 1000}, 1),
    ("never synced", "Corridor", {"length": 3, "limit": 3, "bribe": 0.3}, {"target_network_frequency": 5000}, 1),
    ("No reward", "Corridor", {"length": 14, "limit": 20}, DITHERING, 1),
    ("one action", "Signs", {}, {"start_e": 0.0, "end_e": 0.0}, 1),
    ("rewards are far too large", "Signs", {"pay": 5e4, "fee": 2e5}, {"seed": 3}, -1.5e5),
    ("rewards are far too small", "Signs", {"pay": 1e-4}, {}, 1e-4),
    ("observations are far too large", "Signs", {"offset": 5000}, {}, 1),
    ("observations are far too small", "Signs", {"size": 1e-4}, {}, 1),
    ("values diverge", "Endless", {}, FOR_EVER, 4),
    ("horizon is too short", "Corridor", {"length": 5, "limit": 5, "bribe": 0.2}, IMPATIENT, 1),
    ("much worse", "Signs", {"turns_after": 40}, FORGETFUL, 1),
]


def task(name):
    return f"{ROOT / 'tests' / 'faulty_tasks.py'}:{name}"


def train(name, env_kwargs, **changes):
    return dqn_vec.train(dqn_vec.Args(env_id=task(name), env_kwargs=env_kwargs, **QUICK | changes))


@pytest.fixture
def verdict(monkeypatch, capsys):
    """The lines that the command prints. It draws no page, which takes longer than these runs do."""
    monkeypatch.setattr("dqn_vec_extras.diagnose.command.draw_page", lambda *_: None)

    def lines(run, *flags, episodes=2):
        capsys.readouterr()
        diagnose.main([str(run), "--episodes", str(episodes), *flags])
        return capsys.readouterr().out.splitlines()

    return lines


def advised_flags(lines):
    words = shlex.split(next(line for line in lines if line.startswith("To train again")))
    return words[words.index("--config") :]


@pytest.mark.parametrize(("words", "name", "env_kwargs", "settings", "best"), FAULTS, ids=[row[0] for row in FAULTS])
def test_a_fault_is_named_first_and_the_advice_mends_it(words, name, env_kwargs, settings, best, verdict):
    assert train(name, env_kwargs, **settings)["eval_return"] < best - 0.1 * abs(best)
    lines = verdict("run", episodes=50 if words == "much worse" else 20)  # a fall must stand out from chance
    assert lines[2].startswith("1. ") and words in lines[2]

    mended = dqn_vec.train(dqn_vec.parse_args([*advised_flags(lines), "--run-dir", "mended"]))
    assert mended.get("best_eval_return", mended["eval_return"]) == pytest.approx(best, rel=0.06)
    if not mended.get("best_step"):  # --save-best keeps a good network, and leaves the last one as it is
        assert verdict("mended", episodes=20)[2] == "Nothing wrong was found."


def test_an_earlier_checkpoint_that_plays_better_is_named(verdict):
    train("Signs", {"turns_after": 40}, total_timesteps=480, checkpoint_frequency=160, **FORGETFUL)
    assert "step_000000000160.pt gets 1 on the same episodes" in verdict("run", episodes=20)[2]


def test_a_run_that_died_before_its_first_checkpoint_is_judged_by_its_logs(verdict):
    with pytest.raises(dqn_vec.UserError, match="not finite"):
        train("Signs", {}, learning_rate=1e18)
    lines = verdict("run")
    assert "not finished, at step 100" in lines[0] and "no network" in lines[1]
    assert "values diverge" in lines[2] and "--learning-rate 0.001" in lines[2]


def test_a_run_that_has_not_come_to_its_first_update_is_told_to_go_on(verdict):
    train("Signs", {}, total_timesteps=80, learning_starts=60, checkpoint_frequency=40)
    go_back("run")
    for events in Path("run").glob("*tfevents*"):
        events.unlink()
    assert "due at step 63, and the run is at 40. Let it go on" in verdict("run")[2]


def test_it_plays_the_training_env_and_not_the_evaluations(verdict):
    train("Signs", {"pay": 0.0, "fee": 3.0}, eval_env_kwargs={"fee": 7.0}, total_timesteps=80)
    assert "gets -3 ± 0 in 2 episodes of the training env" in verdict("run")[1]


def test_earned_returns():
    rewards = np.array([1.0, 0.0, 2.0])
    assert Trajectory(rewards, rewards, terminated=True).earned(0.5).tolist() == [1.5, 1, 2]
    # A mean reward of 1 for ever is worth 2.
    assert Trajectory(rewards, rewards, terminated=False).earned(0.5).tolist() == [1.75, 1.5, 3]


def test_it_draws_a_page_and_a_gif_and_leaves_the_run_as_it_was(capsys):
    def contents():
        return {
            path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in Path("a $b$").rglob("*")
        }

    train("Signs", {}, total_timesteps=100, run_dir="a $b$")
    before = contents()
    diagnose.main(["a $b$", "--gif", "--episodes", "5"])
    assert contents() == before
    assert Image.open("diagnoses/a_b_.png").width > 1000
    with Image.open("diagnoses/a_b_.gif") as gif:  # the task shows black or white
        assert gif.n_frames > 1 and gif.convert("L").getpixel((0, 0)) in (0, 255)

    assert "never changed" in refusal(diagnose.main, ["a $b$", "--output", "a $b$/plots"], capsys)
    assert "not the folder of a run" in refusal(diagnose.main, ["diagnoses"], capsys)


def test_a_gif_of_an_env_that_cannot_draw_is_refused_after_the_verdict(verdict, capsys):
    train("Corridor", {"length": 2, "limit": 2}, total_timesteps=48)
    assert "needs render_mode" in refusal(diagnose.main, ["run", "--gif", "--episodes", "2"], capsys)


@pytest.mark.parametrize("program", [dqn_vec_atari, rainbow, self_imitation, recurrent, multi_input])
def test_other_programs_runs_are_played_as_they_were_scored(program, verdict):
    script = dqn_vec_atari if program in (dqn_vec_atari, rainbow, self_imitation) else dqn_vec
    own = {rainbow: {"dueling": True}, recurrent: {"window": 4, "burn_in": 1}}.get(program, {})
    base = small(script, total_timesteps=8, eval_epsilon=0.0, run_dir="run")
    args_class = rainbow.AtariArgs if program is rainbow else program.Args
    summary = program.train(args_class(**{name: getattr(base, name) for name in base.chosen} | own))
    lines = verdict("run")
    assert f"gets {summary['eval_return']:.4g} " in lines[1] and "No updates" in lines[2]
    assert (
        program.__name__ in lines[-2] and program.checked(program.parse_args(advised_flags(lines))).learning_starts == 0
    )


def test_gail_is_not_judged_by_the_envs_rewards(verdict):
    unpaid = {"env_id": task("Signs"), "env_kwargs": {"pay": 0.0}}
    demos.record(dqn_vec.Args(**unpaid), lambda obs: int(obs[0] > 0), 4, Path("demos"))
    gail.train(gail.Args(demos="demos", codes=2, critic_sizes=(4,), **unpaid | QUICK | {"total_timesteps": 80}))
    lines = verdict("run")
    assert "gets 0 ± 0 in 2 episodes" in lines[1] and "No reward" not in "".join(lines)


def test_a_run_on_a_log_with_no_env_is_judged_by_its_values(verdict):
    Path("log.csv").write_text("obs_0,action,reward,terminated,truncated\n" + "0,0,1,0,0\n1,1,0,1,0\n" * 10)
    offline.train(
        offline.Args(log="log.csv", updates=20, batch_size=4, learning_rate=50.0, layer_norm=False, run_dir="run")
    )
    lines = verdict("run")
    assert "no env" in lines[1] and "values diverge" in lines[2]
    assert offline.checked(offline.parse_args(advised_flags(lines))).cql_weight == 4
