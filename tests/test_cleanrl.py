"""What a user of CleanRL's dqn.py and dqn_atari.py relies on."""

import base64
import importlib.util
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import Program, flags, one_script, refusal, scalars, small
from torch import nn

import dqn_vec
import dqn_vec_atari

DEFAULTS = {
    "env_id": ("CartPole-v1", "BreakoutNoFrameskip-v4"), "total_timesteps": (500_000, 10_000_000),
    "learning_rate": (2.5e-4, 1e-4), "buffer_size": (10_000, 1_000_000), "target_network_frequency": (500, 1000),
    "batch_size": (128, 32), "start_e": (1, 1), "end_e": (0.05, 0.01), "exploration_fraction": (0.5, 0.1),
    "learning_starts": (10_000, 80_000), "train_frequency": (10, 4), "gamma": (0.99, 0.99), "tau": (1, 1),
    "seed": (1, 1), "num_envs": (8, 8), "torch_deterministic": (True, True), "cuda": (True, True),
    "wandb_project_name": ("cleanRL", "cleanRL"), "wandb_entity": (None, None), "hf_entity": ("", ""),
}  # fmt: skip


def test_defaults(script):
    args = script.parse_args([])
    assert {name: getattr(args, name) for name in DEFAULTS} == {
        name: values[script is dqn_vec_atari] for name, values in DEFAULTS.items()
    }


def test_tags_and_summary(script):
    summary = script.train(small(script, run_dir="run", log_frequency=50))
    assert set(scalars("run")) >= {"charts/episodic_return", "charts/episodic_length", "charts/SPS", "losses/td_loss",
                                   "losses/q_values", "eval/episodic_return"}  # fmt: skip
    assert json.loads(Path("run/summary.json").read_text()) == {"format_version": 1} | summary
    assert summary.keys() >= {"global_step", "updates", "target_syncs", "episodes", "sps", "eval_return", "device",
                              "versions", "git_commit"}  # fmt: skip


def test_models_load_in_both_directions(script):
    if script is dqn_vec:
        layers = [nn.Linear(4, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 2)]
        obs, scale = torch.randn(5, 4), 1
    else:
        layers = [nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3, 1),
                  nn.ReLU(), nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, 4)]  # fmt: skip
        obs, scale = torch.randint(256, (5, 4, 84, 84), dtype=torch.uint8), 255
    theirs = nn.ModuleDict({"network": nn.Sequential(*layers)})
    torch.save(theirs.state_dict(), "dqn.cleanrl_model")
    ours = script.load_policy("dqn.cleanrl_model", device="cpu").agent.q_network
    torch.testing.assert_close(ours(obs), theirs["network"](obs / scale))

    script.main("--total-timesteps 24 --learning-starts 8 --buffer-size 200 --num-envs 1 --eval-episodes 1 "
                "--eval-max-steps 5 --exp-name dqn --run-dir run --save-model".split())  # fmt: skip
    theirs.load_state_dict(torch.load("run/dqn.cleanrl_model", weights_only=True))
    ours = script.load_policy("run", device="cpu").agent.q_network
    torch.testing.assert_close(ours(obs), theirs["network"](obs / scale))


@pytest.mark.parametrize(("option", "package"), [("--capture-video", "moviepy"), ("--track", "wandb"),
                                                 ("--upload-model", "huggingface_hub")])  # fmt: skip
@one_script
def test_a_missing_extra_is_named_at_start_up_and_saving_needs_none(script, option, package, monkeypatch, capsys):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name == package else find_spec(name))
    assert f"pip install {package}" in refusal(script.main, [option], capsys)
    script.train(small(script, save_model=True, run_dir="run", total_timesteps=60))
    assert Path(f"run/{script.__name__}.cleanrl_model").exists()


def test_videos_show_the_real_screen(script):
    moviepy = pytest.importorskip("moviepy")
    script.main("--total-timesteps 8 --learning-starts 0 --buffer-size 200 --num-envs 2 --eval-episodes 1 "
                "--eval-max-steps 3 --run-dir name --capture-video".split())  # fmt: skip
    for folder in ("name", "name-eval"):
        with moviepy.VideoFileClip(f"videos/{folder}/rl-video-episode-0.mp4") as clip:
            assert clip.size == ([600, 400] if script is dqn_vec else [160, 210]) and clip.get_frame(0).std() > 5
    assert len(list(Path("videos/name-eval").iterdir())) == 1  # and none of the reset after that episode


def test_tracking_offline():
    pytest.importorskip("wandb")
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(Path.cwd())}
    typed = ["--track", "--wandb-project-name", "my-project", "--env-kwargs", '{"only_if_exists": "a?token=made-up"}']
    argv = [*flags(small(dqn_vec, log_frequency=50)), *typed]
    status, output = Program(dqn_vec, argv, environment=offline).wait()
    assert status == 0, output
    [record] = Path().glob("wandb/offline-run-*/run-*.wandb")
    assert all(word in record.read_bytes() for word in (b"my-project", b"td_loss", b"episodic_return", b"num_envs"))
    sent = [record, *record.parent.glob("files/**/*.*")]
    assert not [path for path in sent if path.is_file() and b"made-up" in path.read_bytes()]


def test_a_crashed_run_is_not_finished_in_wandb(monkeypatch):
    codes = []
    tracker = SimpleNamespace(finish=lambda exit_code: codes.append(exit_code))
    monkeypatch.setattr(pytest.importorskip("wandb"), "init", lambda **_: tracker)
    dqn_vec.train(small(dqn_vec, track=True))
    with pytest.raises(ZeroDivisionError):
        dqn_vec.train(small(dqn_vec, track=True, env_kwargs={"fault": "raise", "at_step": 5}))
    assert codes == [0, 1]


@pytest.mark.parametrize("exists", [False, True])
def test_upload_to_a_mock_hub(exists):
    pytest.importorskip("huggingface_hub")
    requests = {}

    class Hub(BaseHTTPRequestHandler):
        def do_POST(self):
            body = requests[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            reply = {"url": f"{endpoint}/me/Walk-dqn_vec-seed1", "commitUrl": f"{endpoint}/me/x/commit/1",
                     "commitOid": "1" * 40}  # fmt: skip
            if "preupload" in self.path:
                files = json.loads(body)["files"]
                reply = {"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]}
            self.send_response(409 if exists and "repos/create" in self.path else 200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": endpoint, "HF_TOKEN": "hf_mock", "HF_HOME": str(Path.cwd()), "NO_PROXY": "127.0.0.1",
               "HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}  # fmt: skip
        Path("run").mkdir()
        for name in ("README.md", "other.cleanrl_model"):
            Path("run", name).write_text("the user's own")
        args = small(dqn_vec, env_kwargs={"only_if_exists": "a?token=made-up"}, run_dir="run")
        argv = [*flags(args), "--upload-model", "--hf-entity", "me"]
        status, output = Program(dqn_vec, argv, environment=hub).wait()
        server.shutdown()
    assert status == 0, output
    lines = map(json.loads, requests["/api/models/me/Walk-dqn_vec-seed1/commit/main"].splitlines())
    files = {Path(line["value"]["path"]): base64.b64decode(line["value"]["content"])
             for line in lines if line["key"] == "file"}  # fmt: skip
    [folder] = {path.parent for path in files}
    assert folder.parts[:1] == (("runs",) if exists else ())
    assert files[folder / "dqn_vec.cleanrl_model"] == Path("run/dqn_vec.cleanrl_model").read_bytes()
    names = {path.name for path in files if "tfevents" not in path.name}
    assert names == {"README.md", "config.json", "summary.json", "dqn_vec.cleanrl_model"} and len(files) == 5
    assert b"made-up" not in b"".join(files.values()) and Path("run/README.md").read_text() == "the user's own"
    created = json.loads(requests["/api/repos/create"])
    assert created.get("private") or created.get("visibility") == "private"
