from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import ROOT, refusal, small, unpack

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import export, multi_input, rainbow, recurrent
from dqn_vec_extras._common.programs import load_script
from dqn_vec_extras.export import graph

ENVS = '''
import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

class Mixed(gym.Env):
    """Every kind of observation, far from unit scale, and an action in two parts with a mask for each."""

    def __init__(self):
        self.action_space = MultiDiscrete([2, 3], start=[5, -1])
        self.observation_space = Dict(
            place=Box(100, 900, (2, 2)), rest=Tuple([Discrete(3, start=-1), MultiDiscrete([2, 4]), MultiBinary(2)]),
            action_mask=MultiBinary(5),
        )

    def look(self):
        mask = np.ones(5, np.int8)
        mask[[self.np_random.integers(2), self.np_random.integers(2, 5)]] = 0
        return self.observation_space.sample() | {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.look(), {}

    def step(self, action):
        return self.look(), float(action[1]), self.np_random.random() < 0.2, False, {}

class Board(Mixed):
    """A grid with its channels last, and a mask in the info."""

    def __init__(self):
        self.action_space, self.observation_space = Discrete(3, start=1), Box(0, 9, (5, 6, 2), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.step(1)[::4]

    def step(self, action):
        obs = self.observation_space.sample()
        return obs, 0.0, bool(obs[0, 0, 0] > 7), False, {"action_mask": np.arange(3) != obs[0, 0, 1] % 3}
'''


def train(env, *more):
    Path("envs.py").write_text(ENVS)
    dqn_vec.main(["--env-id", f"envs.py:{env}", "--action-masks", "--normalize-obs", "--layer-norm", "--run-dir", "run",
                  "--total-timesteps", "200", "--learning-starts", "100", "--hidden-sizes", "8", *more])  # fmt: skip


def assert_plays_like(policy, path, feed):
    """On episodes that the export's own check did not see."""
    session, env, played = onnxruntime.InferenceSession(path), policy.make_env(), set()
    for seed in range(900, 920):
        obs, info = env.reset(seed=seed)
        [action], [q_values] = session.run(["action", "q_values"], feed(obs, info))
        assert np.array_equal(action, policy(obs, info.get("action_mask")))
        assert q_values == pytest.approx(policy.q_values(obs), abs=1e-4)
        played.add(str(action))
    return played


def test_the_file_takes_the_envs_own_observations_and_mask_and_gives_its_own_actions(capsys):
    def feed(obs, info):
        first, second, third = obs["rest"]
        return {"obs.place": obs["place"][None], "obs.rest.0": np.array([first]), "obs.rest.1": second[None],
                "obs.rest.2": np.float32([third]), "action_mask": obs["action_mask"][None] == 1}  # fmt: skip

    train("Mixed")
    export.main(["run", "--check-steps", "20"])
    assert "input action_mask: bool [batch, 5]\noutput action: int64 [batch, 2]" in capsys.readouterr().out
    assert len(assert_plays_like(dqn_vec.load_policy("run"), "run/policy.onnx", feed)) > 2
    assert str(ROOT).encode() not in Path("run/policy.onnx").read_bytes()
    onnx.checker.check_model(model := onnx.load("run/policy.onnx"))
    assert model.ir_version == 8 and not any(part.metadata_props for part in [model.graph, *model.graph.input])


def test_a_grid_keeps_its_layout_and_a_wrong_file_is_not_written(monkeypatch, capsys):
    def feed(obs, info):
        return {"obs": np.float32([obs]), "action_mask": info["action_mask"][None]}

    train("Board", "--conv-channels", "4", "--save-best")
    export.main(["run/best.cleanrl_model", "--check-steps", "20"])
    policy = dqn_vec.load_policy("run/best.cleanrl_model")
    assert_plays_like(policy, "run/best.onnx", feed)
    encode = graph.WholePolicy.encode
    monkeypatch.setattr(graph.WholePolicy, "encode", lambda self, inputs: encode(self, inputs) / 2)
    assert "Q-values differ" in refusal(export.main, ["run", "--check-steps", "20"], capsys)
    assert not Path("run/policy.onnx").exists()


def test_the_atari_scripts_file_takes_stacks_of_bytes():
    dqn_vec_atari.train(small(dqn_vec_atari, run_dir="run", total_timesteps=60))
    export.main(["run", "--check-steps", "10", "--output", "frames.onnx"])
    assert_plays_like(dqn_vec_atari.load_policy("run"), "frames.onnx", lambda obs, info: {"obs": obs[None]})


def test_a_rainbow_run_plays_as_the_recipes_policy():
    unpack(ROOT / "tests/formats/v2/rainbow.tar.xz")
    export.main(["run", "--check-steps", "10"])
    assert_plays_like(rainbow.load_policy("run"), "run/policy.onnx", lambda obs, info: {"obs": obs[None]})


def test_a_multi_input_run_takes_its_image_as_the_env_gives_it():
    def feed(obs, info):
        return {"obs.camera": np.float32([obs["camera"]]), "obs.sensor": obs["sensor"][None],
                "obs.order": np.array([obs["order"]])}  # fmt: skip

    multi_input.main("--env-id dqn_vec_extras.parcels:Parcels-v0 --image-channels 2 --image-features 4 --run-dir run "
                     "--hidden-sizes --total-timesteps 8 --buffer-size 128 --eval-episodes 1".split())  # fmt: skip
    export.main(["run", "--check-steps", "10"])
    assert_plays_like(multi_input.load_policy("run"), "run/policy.onnx", feed)


def test_a_recurrent_file_plays_a_batch_of_episodes_if_it_is_handed_its_state_back():
    Path("envs.py").write_text(ENVS)
    recurrent.main("--env-id envs.py:Board --memory-size 4 --hidden-sizes 8 --run-dir run --total-timesteps 8 "
                   "--eval-episodes 1".split())  # fmt: skip
    export.main(["run", "--check-steps", "20"])
    session, policy = onnxruntime.InferenceSession("run/policy.onnx"), recurrent.load_policy("run")
    assert session.get_modelmeta().custom_metadata_map["format_version"] == "2"
    rng, state = np.random.default_rng(0), np.zeros((3, 9), np.float32)
    for _ in range(12):
        obs, masks = rng.integers(10, size=(3, 5, 6, 2), dtype=np.uint8), rng.permutation(np.eye(3)) == 0
        feed = {"obs": np.float32(obs), "action_mask": masks, "state": state}
        actions, q_values, state = session.run(["action", "q_values", "next_state"], feed)
        assert q_values == pytest.approx(policy.q_values(obs), abs=1e-5)
        assert np.array_equal(actions, policy(obs, masks))
        ended = rng.random(3) < 0.2
        state[ended] = 0
        policy.reset(ended)


def test_a_stored_recurrent_file_has_the_documented_names():
    session = onnxruntime.InferenceSession(ROOT / "tests/formats/v3/recurrent.onnx")
    about = session.get_modelmeta().custom_metadata_map
    assert (about["format_version"], about["env_id"], about["actions"]) == ("2", "CartPole-v1", "[0, 1]")
    feed = {"obs": np.ones((3, 4), np.float32), "state": np.zeros((3, 9), np.float32)}
    action, q_values, state = session.run(["action", "q_values", "next_state"], feed)
    assert action.tolist() == q_values.argmax(1).tolist() == (state[:, -1] - 1).tolist()


def edited_copy(name, old, new):
    source = Path(dqn_vec.__file__).read_text(encoding="utf-8")
    assert source.count(old) == 1
    Path(f"{name}.py").write_text(source.replace(old, new), encoding="utf-8")
    return load_script(f"{name}.py")


def test_a_copy_with_dropout_and_batch_norm_exports():
    layer = "nn.Linear(inputs, width), "
    script = edited_copy("with_dropout", layer, layer + "nn.BatchNorm1d(width), nn.Dropout(0.5), ")
    script.train(script.Args(run_dir="run", total_timesteps=200, learning_starts=100, eval_episodes=1))
    export.main(["run", "--script", "with_dropout.py", "--check-steps", "20"])
    assert_plays_like(script.load_policy("run"), "run/policy.onnx", lambda obs, info: {"obs": obs[None]})


def test_a_script_that_does_not_use_the_runtime_is_refused(capsys):
    edited_copy("own_policy", 'find_spec("dqn_vec_runtime") is not None', 'find_spec("dqn_vec_runtime") is None')
    assert "dqn_vec_runtime" in refusal(export.main, ["run", "--script", "own_policy.py"], capsys)


def test_what_cannot_be_exported_is_refused(capsys):
    assert "nowhere" in refusal(export.main, ["nowhere"], capsys)
    assert "does not end in .onnx" in refusal(export.main, ["run", "--output", "run/config.json"], capsys)
    assert "at most 100,000" in refusal(export.main, ["run", "--check-steps", "1e12"], capsys)
    weights = dqn_vec.QNetwork(dqn_vec.Args(), (4,), 2).state_dict()
    torch.save({name: value * torch.nan for name, value in weights.items()}, "nans.cleanrl_model")
    assert "nans.cleanrl_model" in refusal(export.main, ["nans.cleanrl_model"], capsys)
    Path("bad.cleanrl_model").write_text("not a model")
    assert "damaged" in refusal(export.main, ["bad.cleanrl_model", "--script", "dqn_vec_atari"], capsys)


def test_a_batched_envs_agent_is_exported_as_any_other():
    dqn_vec.main("--vector-env native --total-timesteps 8 --eval-episodes 1 --run-dir run".split())
    export.main(["run", "--output", "agent.onnx", "--check-steps", "20"])
    obs = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    [q_values] = onnxruntime.InferenceSession("agent.onnx").run(["q_values"], {"obs": obs})
    np.testing.assert_allclose(q_values, dqn_vec.load_policy("run").q_values(obs), atol=1e-5)


def test_wrappers_that_change_observations_or_actions_have_to_be_accepted(capsys):
    brief = {"env_id": "MountainCar-v0", "total_timesteps": 8, "eval_episodes": 1, "hidden_sizes": (4,)}
    dqn_vec.train(dqn_vec.Args(**brief, wrappers=("RescaleObservation(-1.0, 1.0)",), run_dir="rescaled"))
    assert "--wrapped" in refusal(export.main, ["rescaled"], capsys)
    export.main(["rescaled", "--wrapped", "--check-steps", "4"])
    assert "as the wrappers give them" in capsys.readouterr().out
    dqn_vec.train(dqn_vec.Args(**brief, wrappers=("ClipReward(-0.5, 0.5)", "TimeLimit(50)"), run_dir="clipped"))
    export.main(["clipped", "--check-steps", "4"])
    assert Path("clipped/policy.onnx").exists()
