"""Keeping the best network, stopping early, fine-tuning, and logging an env's own figures."""

import shutil
from pathlib import Path

import probe_envs
import pytest
import torch
from helpers import (
    flags,
    go_back,
    newest_checkpoint,
    one_script,
    probe,
    probe_module,
    refusal,
    same_weights,
    scalars,
    small,
)

from dqn_vec_runtime.runs import evaluations


@pytest.fixture
def scores(script, monkeypatch):
    """Validation's returns by the number of updates made: 2 at step 60, 8 at 120, 14 at 180 and 20 at the end."""
    by_updates, score = {2: 1.0, 8: 5.0, 14: 3.0, 20: 4.0}, evaluations.score

    def scripted(script, agent, make, purpose, video_dir):
        result = score(script, agent, make, purpose, video_dir)
        return result | {"eval_return": by_updates[agent.updates]} if purpose == "choosing" else result

    monkeypatch.setattr(evaluations, "score", scripted)
    return by_updates


@pytest.mark.parametrize("best_step", [120, 240])
@one_script
def test_the_best_network_is_kept_across_a_resume(script, scores, best_step):
    scores[20] = 9.0 if best_step == 240 else 4.0
    script.train(small(script, save_best=True, eval_frequency=60, checkpoint_frequency=60, keep_checkpoints=9,
                       run_dir="run"))  # fmt: skip
    go_back("run", 2)
    Path("run/best.cleanrl_model").unlink()
    summary = script.train(script.Args(resume="run"))
    then = torch.load(f"run/checkpoints/step_{best_step:012d}.pt")["agent"]["q_network"]
    torch.testing.assert_close(torch.load("run/best.cleanrl_model"), dict(then), atol=0, rtol=0)
    assert (summary["best_step"], summary["best_validation_return"]) == (best_step, max(scores.values()))
    assert summary["best_eval_return"] == script.train(script.Args(evaluate="run/best.cleanrl_model"))["eval_return"]


@one_script
def test_a_run_stops_at_its_target_and_stays_stopped_until_that_is_raised(script, scores, capsys):
    argv = [*flags(small(script, stop_return=4.5, eval_frequency=60, run_dir="run")), "--auto-resume"]
    script.main(argv)
    summary = script.train(script.Args(resume="run"))
    assert summary["global_step"] == summary["stopped_step"] == 120 and summary["stopped_return"] == 5
    assert summary["stopped_seconds"] == summary["train_seconds"] and summary["eval_return"] != 5
    script.main(argv)
    assert all(words in capsys.readouterr().out for words in ["stopped at step 120, after"])
    assert "stopped_step" not in script.train(script.Args(resume="run", stop_return=6))
    script.train(small(script, run_dir="whole"))
    assert same_weights("run", "whole")


@pytest.mark.parametrize("choice", [{"save_best": True}, {"stop_return": 1e9}])
@one_script
def test_choosing_needs_no_frequency_and_plays_other_episodes_than_scoring(script, choice, monkeypatch):
    seeds, reset = {True: set(), False: set()}, probe_module().Walk.reset

    def watched(env, seed, options):
        if env.run_state["evaluation"]:
            seeds["validation" in env.run_state].add(seed)
        return reset(env, seed=seed)

    monkeypatch.setattr(probe_module().Walk, "reset", watched)
    script.train(small(script, run_dir="run", eval_episodes=1, **choice))
    assert len(scalars("run")["eval/episodic_return"][0]) == 20
    assert seeds[True] and seeds[False] and not seeds[True] & seeds[False]


@one_script
def test_a_class_and_a_callback_as_in_a_notebook(script):
    class Mine(probe_envs.Walk):
        pass

    seen, args = [], small(script, env_id=Mine, eval_frequency=60, run_dir="run")
    summary = script.train(args, lambda step, result: seen.append((step, result["eval_return"])) or step == 120)
    assert summary["stopped_step"] == 120 and [step for step, _ in seen] == [60, 120]
    assert scalars("run")["eval/episodic_return"][1] == pytest.approx([score for _, score in seen])
    script.train(script.Args(resume="run", env_id=Mine), lambda step, _: seen.append(step))
    script.train(small(script, run_dir="whole"))
    assert seen[2:] == [180, 240] and same_weights("run", "whole")


@pytest.mark.parametrize("source", ["first", "first/m.cleanrl_model", "first/checkpoints/step_000000000240.pt"])
def test_fine_tuning_starts_from_the_weights_env_and_network_of_a_run(script, source):
    args = small(script, run_dir="first", save_model=True, exp_name="m", layer_norm=True)
    script.train(args)
    changed = args.env_kwargs | {"at_step": 3}
    script.train(script.Args(init_from=source, env_kwargs=changed, total_timesteps=8, buffer_size=200, run_dir="next"))
    first, tuned = newest_checkpoint("first"), newest_checkpoint("next")
    for network in ("q_network", "target_network"):
        torch.testing.assert_close(tuned["agent"][network], first["agent"]["q_network"], atol=0, rtol=0)
    assert tuned["settings"]["env_kwargs"] == changed and tuned["agent"]["counts"] == [0, 0]
    shutil.rmtree("first")
    script.main(["--resume", "next", "--total-timesteps", "16"])


def test_weights_that_do_not_fit_are_refused_by_layer(script, capsys):
    script.train(small(script, run_dir="first", normalize_obs=True))
    for change, words in [(["--hidden-sizes", "9"], ".weight is [16, "), (["--no-normalize-obs"], "norm.mean"),
                          (["--env-id", probe("Shifted")], "[2, 16], and this network's is [3, 16]")]:  # fmt: skip
        assert words in refusal(script.main, ["--init-from", "first", "--buffer-size", "200", *change], capsys)


@pytest.mark.parametrize("vector_env", ["sync", "async"])
def test_an_episodes_last_value_of_a_key_is_logged(script, vector_env, capsys):
    class Reports(probe_envs.Counter):
        def step(self, action):
            *rest, _ = super().step(action)
            level = 0.75 if self.run_state["env_index"] else 0  # a vector env would round the others to env 0's type
            return *rest, {"t": self.t} | ({"is_success": level} if self.t == 2 else {})

    args = small(script, env_id=Reports, log_info=("t", "is_success", "typo"), vector_env=vector_env, run_dir="run")
    summary, logged = script.train(args), scalars("run")
    assert logged["info/t"][1] == [3] * 80 and logged["info/is_success"][1] == [0, 0.75, 0.75, 0.75] * 20
    assert (summary["eval_t"], summary["eval_is_success"], summary["eval_typo"]) == (3, 0.375, None)
    assert logged["eval/is_success"] == ([240], [0.375]) and "info['typo']" in capsys.readouterr().err
    with pytest.raises(script.UserError, match="'text' as info\\['name'\\]"):
        script.train(small(script, "Labelled", log_info=("name",)))
