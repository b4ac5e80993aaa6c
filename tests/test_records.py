"""A run knows what it is, a setting is used or refused, and a stored file is data."""

import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import pytest
import torch
from helpers import flags, go_back, newest_checkpoint, one_script, refusal, scalars, small

import dqn_vec
from dqn_vec_runtime.base.secrets import masked
from dqn_vec_runtime.folder.tensors import list_checkpoints
from dqn_vec_runtime.runs import evaluations

SHORT = "--total-timesteps 80 --learning-starts 40 --batch-size 4 --eval-episodes 1 --num-envs 2".split()
ENV = """
import gymnasium as gym
from {helper} import PAY
class Env(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)
    def __init__(self, pay=1, api_key="", more={{}}): self.pay = pay * PAY * more.get("times", 1)
    def reset(self, *, seed=None, options=None): return 0, {{}}
    def step(self, action): return 0, self.pay, True, False, {{}}
"""


def write_env(folder, pay=1):
    """An env in two files. Its helper has a name of its own, since Python would not import another of that name."""
    Path(folder).mkdir(exist_ok=True)
    helper = f"pay_{abs(hash(Path(folder).resolve()))}"
    Path(folder, f"{helper}.py").write_text(f"PAY = {pay}")
    Path(folder, "env.py").write_text(ENV.format(helper=helper))
    return Path(folder, f"{helper}.py")


def train(*argv):
    return dqn_vec.train(dqn_vec.parse_args(list(argv)))


def edit_config(run_dir, **changes):
    path = Path(run_dir, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def as_someone_elses(run_dir, **changes):
    """A folder that has only a model, and settings that say anything."""
    for name in ("checkpoints", "source"):
        shutil.rmtree(Path(run_dir, name))
    Path(run_dir, "record.json").unlink()
    edit_config(run_dir, **changes)


# ---- Settings


@pytest.mark.parametrize(
    "line",
    ["--huber-delta 3", "--wandb-entity me", "--hf-entity me", "--start-e 0.01 --end-e 0.1", "--config idle.json",
     "--start-e 0.5 --exploration-fraction 0", "--learning-rate 0.1 --evaluate run", "--track --evaluate run"],
)  # fmt: skip
def test_a_flag_that_would_have_no_effect_is_refused_by_name(script, line, capsys):
    Path("idle.json").write_text('{"huber_delta": 3}')
    name = "--huber-delta" if "idle" in line else line.split()[0]
    assert name in (message := refusal(script.main, line.split(), capsys)) and "no effect" in message


def test_a_presets_value_whose_switch_is_typed_off_is_not_recorded():
    job = [*SHORT, "--config", "lunarlander", "--env-id", "CartPole-v1", "--no-huber", "--run-dir", "run"]
    assert train(*job, "--auto-resume") == train(*job, "--auto-resume")
    assert json.loads(Path("run/config.json").read_text())["huber_delta"] == 1


@pytest.mark.parametrize("option", ["--resume", "--init-from", "--evaluate", "--config", "--run-dir"])
def test_an_empty_path_is_refused(script, option, capsys):
    assert f"{option} is empty" in refusal(script.main, [option, ""], capsys) and not list(Path().iterdir())


def test_typed_env_kwargs_are_laid_over_the_stored_ones():
    write_env(".")
    train(*SHORT, "--env-id", "env.py:Env", "--env-kwargs", '{"pay": 3, "more": {"times": 2}}', "--run-dir", "run")
    for typed, score in [('{"api_key": "a"}', 6), ('{"more": {"other": 1}}', 6), ('{"pay": 5}', 10), ("{}", 1)]:
        assert train("--evaluate", "run", "--env-kwargs", typed)["eval_return"] == score


def test_a_folder_is_not_taken_for_another_commands_run(capsys):
    job = [*SHORT, "--run-dir", "run", "--auto-resume"]
    first = train(*job, "--gamma", "0.5")
    for argv in ([*job, "--gamma", "0.6"], job, ["--resume", "run", "--gamma", "0.6"]):
        assert "--gamma cannot change" in refusal(dqn_vec.main, argv, capsys)
    assert "--total-timesteps" in refusal(dqn_vec.main, [*job, "--gamma", "0.5", "--total-timesteps", "60"], capsys)
    assert train(*job, "--gamma", "0.5", "--device", "cpu") == train("--run-dir", "run", "--auto-resume") == first


def test_the_record_says_which_settings_held_from_which_step():
    train(*SHORT, "--run-dir", "run", "--checkpoint-frequency", "40")
    train("--resume", "run", "--total-timesteps", "120", "--gamma", "0.5")
    go_back("run", 2)  # to step 40, so what held from step 80 is undone
    train("--resume", "run", "--gamma", "0.7")
    history = json.loads(Path("run/record.json").read_text())["history"]
    assert [(stage["from_step"], stage["settings"]["gamma"]) for stage in history] == [(0, 0.99), (40, 0.7)]


@pytest.mark.parametrize("has_record", [True, False])
def test_a_config_that_is_gone_or_changed_does_not_change_the_env(has_record, capsys):
    write_env(".")
    train(*SHORT, "--env-id", "env.py:Env", "--env-kwargs", '{"pay": 3}', "--run-dir", "run")
    edit_config("run", env_kwargs={"pay": 9})
    if has_record:
        assert "'env_kwargs'" in refusal(dqn_vec.main, ["--evaluate", "run"], capsys)
    else:
        Path("run/record.json").unlink()
        assert train("--evaluate", "run")["eval_return"] == 3
    Path("run/config.json").unlink()
    assert train("--evaluate", "run")["eval_return"] == 3
    assert train("--evaluate", str(shutil.copy(list_checkpoints(Path("run"))[-1], ".")))["eval_return"] == 3
    assert "already holds a run" in refusal(dqn_vec.main, ["--run-dir", "run"], capsys)


def test_a_config_that_powershell_has_saved_is_read():
    train(*SHORT, "--env-id", "Acrobot-v1", "--eval-max-steps", "7", "--run-dir", "run")
    as_someone_elses("run")
    Path("run/config.json").write_text(Path("run/config.json").read_text(), "utf-16")
    assert train("--evaluate", "run")["eval_return"] == -7


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "it is empty"), ('{\n// mine\n"gamma": 1}', "line 2 has a comment"), ('{"gamma": null}', "--gamma: null is")],
)
def test_a_configs_error_names_its_cause(text, words, capsys):
    Path("c.json").write_text(text)
    assert words in (line := refusal(dqn_vec.main, ["--config", "c.json"], capsys)) and "c.json" in line


@pytest.mark.parametrize("name", ["..", "caf\udce9"])
def test_a_name_that_cannot_be_a_files_is_refused(name, capsys):
    assert "--exp-name" in refusal(dqn_vec.main, ["--exp-name", name], capsys)


def test_a_second_thread_is_refused_and_the_first_keeps_its_weights():
    errors = []

    def second():
        try:
            dqn_vec.train(small(dqn_vec, seed=2, run_dir="second"))
        except dqn_vec.UserError as error:
            errors.append(str(error))

    def meanwhile(*_):
        (thread := threading.Thread(target=second)).start()
        thread.join()

    assert dqn_vec.train(small(dqn_vec, eval_frequency=240), meanwhile)["updates"] == 20
    assert ["another thread" in error for error in errors] == [True] and not Path("second").exists()


def test_a_callers_default_of_float64_does_no_harm():
    torch.set_default_dtype(torch.float64)
    try:
        train(*SHORT, "--run-dir", "run")
        assert dqn_vec.load_policy("run")([0, 0, 0, 0]) in (0, 1) and torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


# ---- Code


def test_a_run_is_scored_on_its_own_env_file_from_any_folder(monkeypatch, capsys):
    helper = write_env("first").resolve()
    write_env("second", pay=7)
    monkeypatch.chdir("first")
    train(*SHORT, "--env-id", "env.py:Env", "--run-dir", "../run")
    monkeypatch.chdir("../second")
    helper.write_text("# A comment changes nothing.\nPAY = 1")
    assert train("--evaluate", "../run")["eval_return"] == 1
    helper.write_text("PAY = 2")
    for option in ("--evaluate", "--resume", "--init-from"):
        assert "source/env.py" in refusal(dqn_vec.main, [option, "../run"], capsys)
    assert train("--evaluate", "../run", "--env-id", "env.py:Env")["eval_return"] == 7
    assert not train("--resume", "../run", "--env-id", "env.py:Env", "--total-timesteps", "100")["reproducible"]
    assert Path("../run/source", helper.name).read_text() == "PAY = 1"
    assert Path("../run/source/dqn_vec.py").read_bytes() == Path(dqn_vec.__file__).read_bytes()


@pytest.mark.parametrize(
    ("edit", "is_same"),
    [
        (("nn.ReLU(inplace=True)", "nn.Tanh()"), False),
        (("array.ravel()", "array.ravel() / 2"), False),
        (("nn.ReLU(inplace=True)", "nn.ReLU()"), True),
    ],
)
def test_a_run_is_not_taken_over_by_a_script_that_computes_other_values(edit, is_same, monkeypatch, capsys):
    name = f"edited_{abs(hash(edit))}"
    Path(f"{name}.py").write_text(Path(dqn_vec.__file__).read_text().replace(*edit))
    monkeypatch.syspath_prepend(Path.cwd())
    edited = __import__(name)
    train(*SHORT, "--run-dir", "run")
    for argv in (["--evaluate", "run"], ["--resume", "run", "--total-timesteps", "100"]):
        if is_same:
            assert edited.train(edited.parse_args(argv))["eval_return"] > 0
        else:
            assert "source/dqn_vec.py" in refusal(edited.main, argv, capsys)


def test_auto_resume_does_not_take_another_file_of_the_same_name_for_the_runs(capsys):
    write_env("first"), write_env("second", pay=7)
    job = [*SHORT, "--run-dir", "run", "--auto-resume", "--env-id"]
    train(*job, "first/env.py:Env")
    assert "the code of env.py:Env cannot change" in refusal(dqn_vec.main, [*job, "second/env.py:Env"], capsys)


def test_a_folder_with_brackets_in_its_name_runs_no_code(capsys):
    train(*SHORT, "--run-dir", "run (1)")
    as_someone_elses("run (1)", env_id="run (1)/inside.py:Env")
    Path("run (1)/inside.py").write_text("open('called', 'w')")
    Path("run (1)/other.json").write_text('{"env_id": "run (1)/inside.py:Env"}')
    for argv in (["--evaluate", "run (1)"], ["--config", "run (1)/other.json"]):
        assert "pass --" in refusal(dqn_vec.main, argv, capsys) and not Path("called").exists()


@pytest.mark.parametrize(
    "stored",
    [{"env_id": "os:makedirs", "env_kwargs": {"name": "called"}},
     {"env_id": "numpy:save", "env_kwargs": {"file": "called", "arr": 1}},
     {"env_id": "zipfile:ZipFile", "env_kwargs": {"file": "called", "mode": "w"}},
     {"env_id": "dqn_vec_runtime.runs.claiming:make_folder", "env_kwargs": {"wanted": "called", "name": ""}},
     {"env_id": "mine.py:makedirs", "env_kwargs": {"name": "called"}},
     {"wrappers": ["torch:save('called')"]}, {"env_id": "run/inside.py:Env"}, {"wrappers": ["run/inside.py:Wrap"]},
     {"env_id": "run.inside:Env"}],
    ids=str,
)  # fmt: skip
def test_a_stored_file_runs_no_code_but_an_envs(stored, capsys):
    train(*SHORT, "--total-timesteps", "2", "--run-dir", "run")
    as_someone_elses("run", **stored)
    Path("mine.py").write_text("from os import makedirs")
    Path("run/inside.py").write_text("open('called', 'w')")
    for argv in (["--evaluate", "run"], ["--init-from", "run"], ["--config", "run/config.json"]):
        assert "pass --" in refusal(dqn_vec.main, argv, capsys)
    assert not list(Path().glob("called*"))


def test_a_runs_code_is_found_behind_another_folder_of_its_name(capsys):
    train(*SHORT, "--run-dir", "shared_name")
    as_someone_elses("shared_name", env_id="shared_name.inside:Env")
    Path("shared_name/inside.py").write_text("open('called', 'w')")
    Path("elsewhere/shared_name").mkdir(parents=True)
    sys.path.insert(0, str(Path("elsewhere").resolve()))
    assert "pass --" in refusal(dqn_vec.main, ["--evaluate", "shared_name"], capsys) and not Path("called").exists()


def test_a_librarys_function_serves_when_it_is_typed_and_the_resume_command_types_it(capsys):
    typed = ["--env-id", "gymnasium:make", "--env-kwargs", '{"id": "CartPole-v1"}']
    with pytest.raises(ZeroDivisionError):
        dqn_vec.train(dqn_vec.parse_args([*SHORT, *typed, "--run-dir", "run"]), lambda *_: 1 / 0)
    assert "--resume run --env-id gymnasium:make" in capsys.readouterr().err
    assert train("--resume", "run", *typed[:2])["global_step"] == 80


def test_no_file_turns_on_sending(script):
    script.train(small(script, run_dir="run", total_timesteps=8))
    as_someone_elses("run", track=True, upload_model=True, hf_entity="someone")
    for given in ({"config": "run/config.json"}, {"init_from": "run"}, {"evaluate": "run"}, {"resume": "run"}):
        args = script.checked(script.Args(**given))
        assert not (args.track or args.upload_model)


def test_secrets_are_masked_and_other_values_stay():
    secrets = {"api_key": "s3", "db": {"Password": "s3", "pin": 3}, "authToken": "s3", "credentials": ["s3"],
               "url": "https://me:s3@host/path?token=s3&size=4", "api_keys": ["s3"], "accesstoken": "s3",
               "header": "Authorization: Bearer s3", "argv": ["--password", "s3"], "command": "sim --token s3",
               "store": "postgres://u:a/s3@host", "blob": "Name=me;AccountKey=a/s3==;Port=1"}  # fmt: skip
    plain = {"keys": ["a"], "num_tokens": 3, "monkey": "m", "game": "classic/go", "url": "https://host/a?size=4"}
    wrappers = ["keyboard:Log(api_key='s3', size=2)"]
    shown = masked({"env_kwargs": secrets, "wrappers": wrappers})
    assert "s3" not in json.dumps(shown) and shown["wrappers"][0].startswith("keyboard:Log(") and "size=4" in str(shown)
    assert masked({"env_kwargs": plain}) == {"env_kwargs": plain}


def test_a_secret_reaches_no_log_and_no_message(capsys):
    write_env(".")
    train(*SHORT, "--env-id", "env.py:Env", "--env-kwargs", '{"api_key": "made-up-0123"}', "--run-dir", "run")
    assert b"made-up" not in next(Path("run").glob("events*")).read_bytes()
    assert "made-up" not in refusal(dqn_vec.main, ["--resume", "run", "--env-kwargs", '{"pay": 2}'], capsys)


# ---- Agents


@one_script
def test_a_finished_run_is_scored_by_its_last_network_or_not_at_all(script, capsys):
    script.train(small(script, run_dir="run", checkpoint_frequency=100))
    last = newest_checkpoint("run")["agent"]["q_network"]
    list_checkpoints(Path("run"))[-1].write_bytes(b"cut short")
    torch.testing.assert_close(script.load_policy("run").agent.q_network.state_dict(), last, atol=0, rtol=0)
    Path(f"run/{script.__name__}.cleanrl_model").unlink()
    with pytest.raises(script.UserError, match="no longer holds its last network"):
        script.load_policy("run")


def test_a_file_that_is_no_sound_model_is_refused_by_name(script, capsys):
    script.train(small(script, run_dir="run", total_timesteps=8))
    weights = torch.load(f"run/{script.__name__}.cleanrl_model")
    torch.save({name: value * torch.nan for name, value in weights.items()}, "run/nan.cleanrl_model")
    torch.save({"agent": "mine"}, "other.pt")
    for path, option in [("run/nan.cleanrl_model", "--evaluate"), ("run/nan.cleanrl_model", "--init-from"),
                         ("other.pt", "--evaluate")]:  # fmt: skip
        assert path in refusal(script.main, [option, path, *flags(small(script))], capsys)


@one_script
def test_fine_tuning_leaves_the_agent_as_it_was_until_it_learns_and_the_start_competes(script, monkeypatch):
    script.train(small(script, run_dir="first", normalize_obs=True))
    first, score = script.load_policy("first").agent.q_network.state_dict(), evaluations.score
    script.train(small(script, init_from="first", normalize_obs=True, learning_starts=240, run_dir="waiting"))
    torch.testing.assert_close(script.load_policy("waiting").agent.q_network.state_dict(), first, atol=0, rtol=0)
    monkeypatch.setattr(evaluations, "score", lambda *all: score(*all) | {"eval_return": -all[1].updates})
    args = small(script, init_from="first", normalize_obs=True, save_best=True, eval_frequency=120, run_dir="next")
    assert script.train(args)["best_step"] == 0 and script.load_policy("next").agent.q_network.norm.count > 240


def test_a_signal_in_the_last_evaluations_logs_none_twice(monkeypatch):
    def signalled(script, agent, make, purpose, video_dir):
        if agent.updates == 20 and purpose == "choosing":
            os.kill(os.getpid(), signal.SIGUSR1)
        return score(script, agent, make, purpose, video_dir)

    score = evaluations.score
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(evaluations, "score", signalled)
        dqn_vec.train(small(dqn_vec, save_best=True, eval_frequency=120, run_dir="run"))
    dqn_vec.main(["--resume", "run"])
    assert scalars("run")["eval/episodic_return"][0] == [120, 240]
    assert sum(path.read_bytes().count(b"eval/episodic_return") for path in Path("run").glob("events*")) == 2


def test_a_folder_that_cannot_be_written_gets_one_line(monkeypatch, capsys):
    def refuse(path, *arguments, **options):
        if str(path).endswith(".lock"):
            raise PermissionError(13, "Permission denied")
        return plain(path, *arguments, **options)

    plain = os.open
    train(*SHORT, "--run-dir", "run")
    monkeypatch.setattr(os, "open", refuse)  # root may write anywhere
    assert "cannot write in run" in refusal(dqn_vec.main, ["--resume", "run"], capsys)
