import json
import pickle
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest
import torch
from helpers import flags, refusal, small

from dqn_vec_runtime.agents.scoring import describe_evaluation


def test_short_episodes_are_not_favoured(script):
    summary = script.train(small(script, "Uneven", num_envs=2, eval_episodes=10, total_timesteps=60))
    assert summary["eval_return"] == 11


def test_an_endless_env_stops_at_the_cap_and_says_so(script, capsys):
    summary = script.train(small(script, "Counter", {"length": -1}, eval_max_steps=30, eval_episodes=5))
    assert summary["eval_returns"] == [30] * 5 and summary["eval_capped"] == 5
    assert "5 of 5 evaluation episodes were capped" in capsys.readouterr().err


def test_a_saved_run_scores_as_it_did_with_any_number_of_envs(script, capsys):
    summary = script.train(small(script, run_dir="run", save_model=True, exp_name="mine", normalize_obs=True,
                                 layer_norm=True, eval_episodes=7, eval_epsilon=0.0))  # fmt: skip
    capsys.readouterr()
    for path in ("run", "run/checkpoints/step_000000000240.pt", "run/mine.cleanrl_model"):
        script.main(["--evaluate", path, "--num-envs", "3"])
        assert capsys.readouterr().out == describe_evaluation(summary) + "\n"
    assert json.loads(Path("run/summary.json").read_text())["eval_returns"] == summary["eval_returns"]


def test_train_only_evaluates_when_asked_to(script):
    summary = script.train(small(script, run_dir="run"))
    assert script.train(script.Args(evaluate="run"))["eval_returns"] == summary["eval_returns"]
    assert not Path("runs").exists()


def test_a_damaged_or_unfit_model_is_named(script, capsys):
    script.train(small(script, run_dir="run", save_model=True, exp_name="m"))
    assert "does not fit" in refusal(script.main, ["--evaluate", "run", *flags(small(script, "Shifted"))], capsys)
    path = Path("run/m.cleanrl_model")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert f"{path} is damaged" in refusal(script.main, ["--evaluate", str(path)], capsys)
    assert "nowhere" in refusal(script.main, ["--evaluate", "nowhere"], capsys)


class Trap:
    def __reduce__(self):
        return Path("ran").touch, ()


@pytest.mark.parametrize("save", [torch.save, lambda value, path: Path(path).write_bytes(pickle.dumps(value))])
def test_a_model_file_cannot_run_code(script, save, capsys):
    save({"network.0.weight": Trap()}, "trap.cleanrl_model")
    assert "trap.cleanrl_model" in refusal(script.main, ["--evaluate", "trap.cleanrl_model"], capsys)
    assert not Path("ran").exists()


def test_a_changed_copy_of_the_network_trains_and_is_scored(script, monkeypatch):
    @dataclass
    class Args(script.Args):
        v_min: float = -10.0

    class Changed(script.QNetwork):
        def __init__(self, args, obs_shape, num_actions):
            super().__init__(args, obs_shape, args.hidden_sizes[-1])
            self.num_actions, self.network = num_actions, self.network[:-1]
            self.head = torch.nn.Sequential(torch.nn.BatchNorm1d(16), torch.nn.Linear(16, num_actions)).eval()

        def forward(self, obs):
            return self.head(self.network(obs.float()))

    monkeypatch.setattr(script, "QNetwork", Changed)
    summary = script.train(Args(**asdict(small(script, run_dir="run", total_timesteps=60)), v_min=-3.0))
    assert script.train(Args(evaluate="run"))["eval_returns"] == summary["eval_returns"]
