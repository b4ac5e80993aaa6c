import codecs
import copy
import io
import json
import random
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, flags, one_script, refusal, same_weights, small
from probe_envs import Counter

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import self_imitation, train


@pytest.mark.parametrize(
    "line",
    [
        "--gamma 2", "--buffer-size 10 --batch-size 256", "--buffer-size 4 --batch-size 2", "--train-frequency 0",
        "--learning-rate nan", "--learning-rate inf", "--learning-rate -1", "--num-envs 0", "--num-envs 1.5",
        "--total-timesteps many", "--tau 0", "--end-e 1.5", "--seed -1", "--hidden-sizes 64 0", "--device tpu",
        "--device cuda:99", "--vector-env threads", "--env-kwargs {", "--env-kwargs [1]", "--no-such-flag",
        "--resume nowhere", "--keep-checkpoints 0", "--eval-episodes 0", "--stop-return nan", "--config nothing",
        "--wrappers Name(print(1))", "--wrappers 3", "--log-info return", "--exp-name best --save-best",
        "--action-gap 1",
        "--huber-delta 0",
    ],
)  # fmt: skip
def test_nonsense_is_refused_by_flag_before_any_env_starts(script, line, capsys, monkeypatch):
    monkeypatch.setattr(script, "Envs", None)
    assert line.split()[0] in refusal(script.main, line.split(), capsys)
    assert not list(Path().iterdir())


def test_a_buffer_that_cannot_fit_is_refused_with_the_bytes(script, capsys):
    line = refusal(script.main, [*flags(small(script)), "--buffer-size", "1e13"], capsys)
    assert "--buffer-size" in line and line.count("bytes") == 2 and "available" in line


def test_counts_may_be_written_as_floats_and_flags_with_underscores(script):
    args = script.parse_args(["--total-timesteps", "1e6", "--buffer_size", "2.5e4"])
    assert (args.total_timesteps, args.buffer_size) == (1_000_000, 25_000) and type(args.buffer_size) is int


def test_numbers_from_python_are_taken_in_any_type_that_holds_them(script):
    args = script.checked(script.Args(total_timesteps=2e4, seed=np.int64(3), gamma=np.float32(0.5)))
    assert json.dumps([args.total_timesteps, args.seed, args.gamma]) == "[20000, 3, 0.5]"
    with pytest.raises(script.UserError, match="--num-envs"):
        script.checked(script.Args(num_envs=2.5))


def test_typed_flags_win_over_a_config_even_when_they_equal_the_default(script):
    Path("c.json").write_text('{"gamma": 0.5, "seed": 7, "double_dqn": true, "total_timesteps": 1e4}')
    args = script.checked(script.parse_args(["--config", "c.json", "--gamma", "0.99", "--no-double-dqn"]))
    assert (args.gamma, args.seed, args.double_dqn, args.total_timesteps) == (0.99, 7, False, 10_000)


def test_a_runs_config_repeats_it(script):
    script.train(small(script, run_dir="first", seed=5))
    script.main(["--config", "first/config.json", "--run-dir", "second"])
    assert same_weights("first", "second")


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + b'{\r\n"n_step": 3\r\n}\r\n', '{"n_step": 3}'.encode("utf-16"), b'{"N-Step": 3.0}',
        b'{"--n-step": "3"}',
    ],
)  # fmt: skip
def test_configs_as_people_save_them(script, data):
    Path("c.json").write_bytes(data)
    assert script.checked(script.parse_args(["--config", "c.json"])).n_step == 3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"gama": 0.9}', "did you mean 'gamma'"), ('{"gamma": 0.9,}', "line 1"), ("[]", "JSON object"),
        ('{"huber": "false"}', "--huber"), ('{"n_step": true}', "--n-step"), ('{"seed": 1, "seed": 2}', "twice"),
        ('{"format_version": 99}', "format_version"), ('{"vector_env": "x"}', "--vector-env"), ("", "c.json"),
    ],
)  # fmt: skip
def test_a_bad_config_names_its_fault(script, text, words, capsys):
    Path("c.json").write_text(text)
    assert words in refusal(script.main, ["--config", "c.json"], capsys)


@pytest.mark.parametrize("path", sorted(ROOT.glob("presets/*.json")), ids=lambda path: path.stem)
def test_presets_are_valid(path):
    programs = {"pong": dqn_vec_atari, "atari-100k": dqn_vec_atari, "atari-100k-bbf": train}
    programs |= {"key-door": self_imitation, "driving-pixels": self_imitation}
    script = programs.get(path.stem, dqn_vec)
    args, stored = script.checked(script.parse_args(["--config", str(path)])), json.loads(path.read_text())
    assert args.learning_rate == stored["learning_rate"]
    assert path.stem in ("atari-100k", "atari-100k-bbf", "general") or args.env_id == stored["env_id"]


@one_script
def test_two_runs_in_one_second_get_two_folders(script, monkeypatch):
    monkeypatch.setattr(script.time, "time", lambda: 1_700_000_000.0)
    folders = [script.train(small(script, total_timesteps=60))["run_dir"] for _ in range(2)]
    assert folders == [f"runs/Walk__{script.__name__}__1__{stamp}" for stamp in (1_700_000_000, 1_700_000_001)]


@one_script
def test_a_used_run_dir_is_left_alone(script, capsys):
    script.train(small(script, run_dir="run"))
    before = Path("run/summary.json").read_text()
    assert "--resume" in refusal(script.main, flags(small(script, run_dir="run")), capsys)
    assert Path("run/summary.json").read_text() == before


@pytest.mark.parametrize("where", ["terminal", "notebook"])
@one_script
def test_a_pipe_gets_plain_lines_and_a_screen_one_bar(script, where, capsys, monkeypatch):
    script.train(small(script))
    piped = capsys.readouterr().out
    assert "\r" not in piped and len(piped.splitlines()) == 16
    assert all(word in "".join(piped.splitlines()[-4:]) for word in ("eval_return=", "updates=20", "run folder: runs/"))
    if where == "terminal":
        monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    else:
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    script.train(small(script))
    lines = capsys.readouterr().out.split("\n")
    assert len(lines) == 8 and all(word in lines[1] for word in ("\r100%|", "240/240", "return", "epsilon", "steps/s"))


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("--hidden-sizes 1e6", "100,000"), ("--hidden-sizes 1e5 1e5", "1,000,000,000"), ("--num-envs 1e6", "100,000"),
        ("--gradient-steps 1e9", "100,000"), ("--eval-episodes 1e9", "1,000,000"), ("--exp-name " + "x" * 300, "200"),
        ("--num-envs 5000 --vector-env async", "2,048"), ("--config wide.json", "10,000"),
        ("--config deep.json", "100"), ("--env-kwargs " + "[" * 200 + "]" * 200, "100"),
    ],
    ids=lambda value: value[:30],
)  # fmt: skip
def test_oversized_settings_are_refused_with_the_limit(script, line, limit, capsys):
    Path("wide.json").write_text(json.dumps(dict.fromkeys(range(50_000))))
    Path("deep.json").write_text('{"env_kwargs":' * 100_000)
    assert f" {limit}" in refusal(script.main, line.split(), capsys)


def test_a_folder_name_that_is_too_long_gets_one_line(script, capsys):
    for option in ("--run-dir", "--resume", "--evaluate"):
        assert "too long" in refusal(script.main, [option, "x" * 300], capsys)


def test_python_settings_win_over_a_file_even_when_they_equal_the_default(script):
    Path("c.json").write_text('{"gamma": 0.5, "double_dqn": true}')
    typed = script.Args(config="c.json", double_dqn=False)
    for args in (typed, replace(typed, seed=2), replace(script.Args(double_dqn=False), config=Path("c.json"))):
        assert (script.checked(args).double_dqn, script.checked(args).gamma) == (False, 0.5)
    assert script.checked(replace(typed, gamma=0.9)).gamma == 0.9


def test_a_preset_is_found_by_name_from_any_folder_unless_a_file_has_that_name():
    for name in ("acrobot", "Acrobot.json", "presets/acrobot.json"):
        assert dqn_vec.checked(dqn_vec.Args(config=name)).env_id == "Acrobot-v1"
    Path("acrobot").write_text('{"env_id": "Mine-v0"}')
    assert dqn_vec.checked(dqn_vec.parse_args(["--config", "acrobot"])).env_id == "Mine-v0"


def test_training_leaves_the_callers_generators_alone(script):
    def draws(between):
        dqn_vec.seed_globals(5)
        between()
        return random.random(), np.random.rand(), torch.rand(1).item()

    assert draws(lambda: script.train(small(script))) == draws(lambda: None)


def test_a_name_that_the_hub_would_refuse_is_refused_before_the_run(script, capsys):
    pytest.importorskip("huggingface_hub")
    assert "--exp-name" in refusal(script.main, ["--upload-model", "--exp-name", "a--b"], capsys)
    assert not list(Path().iterdir())


def test_args_is_still_an_ordinary_dataclass(script):
    @dataclass
    class Mine(script.Args):
        def __post_init__(self):
            self.exp_name = "mine"

    assert script.checked(Mine(seed=3)).exp_name == "mine"
    assert script.Args(**vars(copy.copy(script.Args(seed=3)))) == script.Args(seed=3) == script.Args(gamma=0.99, seed=3)


def test_a_partial_is_never_taken_for_its_function():
    dqn_vec.train(dqn_vec.Args(env_id=partial(Counter, length=5), total_timesteps=8, run_dir="run"))
    with pytest.raises(dqn_vec.UserError, match="your_factory"):
        dqn_vec.load_policy("run")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(("line", "cause"), [("--gama 1", "--gama"), ("--gamma x", "--gamma"), ("--gamma", "--gamma")])
def test_a_bad_flag_is_named_however_tyro_draws_its_box(encoding, line, cause, capsys, monkeypatch):
    """It draws in ASCII where output is not UTF-8, as when that is redirected on Windows."""
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", io.TextIOWrapper(io.BytesIO(), encoding))
        with pytest.raises(dqn_vec.UserError) as refused:
            dqn_vec.parse_args(line.split())
    assert cause in str(refused.value) and "---" not in str(refused.value) and "helptext" not in str(refused.value)


def test_a_setting_that_is_changed_to_its_default_wins_over_a_preset():
    assigned = dqn_vec.Args(config="cartpole")
    assigned.n_step = 1
    replaced = replace(dqn_vec.Args(config="cartpole"), n_step=1), replace(dqn_vec.Args(), config="cartpole", n_step=1)
    for args in (assigned, *replaced, replace(replaced[0], seed=2), copy.deepcopy(assigned)):
        assert (dqn_vec.checked(args).n_step, dqn_vec.checked(args).normalize_obs) == (1, True)
    assert dqn_vec.checked(replace(dqn_vec.Args(config="cartpole"), seed=2)).n_step > 1
