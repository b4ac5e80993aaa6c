"""SB3's saved models. Every expected value is SB3's own."""

import json
import shutil
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import refusal
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import export

SPACES = {
    "box": spaces.Box(-1, 1, (2, 3)),
    "discrete": spaces.Discrete(5),
    "from one": spaces.Discrete(5, start=1),
    "five numbers": spaces.Box(0, 1, (5,)),
    "choices": spaces.MultiDiscrete([3, 2]),
    "bits": spaces.MultiBinary(4),
    "image": spaces.Box(0, 255, (5, 4, 3), np.uint8),
    "image, channels first": spaces.Box(0, 255, (3, 20, 20), np.uint8),
    "grid": spaces.Box(0, 10, (5, 4, 3), np.uint8),
    "screen": spaces.Box(0, 255, (36, 36, 1), np.uint8),
    "dict": spaces.Dict([("speed", spaces.Box(-1, 1, (2,))), ("gear", spaces.Discrete(3))]),
    "dict, reordered": spaces.Dict([("gear", spaces.Discrete(3)), ("speed", spaces.Box(-1, 1, (2,)))]),
}
ZOO_CONFIG = "!!python/object/apply:collections.OrderedDict\n- - - batch_size\n    - 64\n"
ZOO_HYPERPARAMETERS = "# Tuned\nCartPole-v1:\n  n_timesteps: !!float 5e4\n  policy: 'MlpPolicy'\n"


class Shows(gym.Env):
    """Draws its observations from one of SPACES."""

    action_space = spaces.Discrete(3)

    def __init__(self, kind):
        self.observation_space = SPACES[kind]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * super().forward(observations)


def saved(env="CartPole-v1", policy="MlpPolicy", **options):
    model = DQN(policy, env, buffer_size=10, seed=0, device="cpu", policy_kwargs={"net_arch": [8, 6]} | options)
    with torch.no_grad():
        for param in model.q_net_target.parameters():  # which must not be taken for the online network
            param.zero_()
    model.save("agent.zip")
    return model


def sb3_values(model, obs):
    with torch.no_grad():
        return model.q_net(model.policy.obs_to_tensor(obs)[0])[0].numpy()


def assert_same_values(policy, model, space):
    space.seed(0)
    for obs in (space.sample() for _ in range(5)):
        np.testing.assert_allclose(policy.q_values(obs), sb3_values(model, obs), rtol=1e-5, atol=1e-6)


def rezipped(change, folder=""):
    with zipfile.ZipFile("agent.zip") as old, zipfile.ZipFile("other.zip", "w") as new:
        for name in old.namelist():
            new.writestr(folder + name, change(name, old.read(name)))
    return "other.zip"


@pytest.mark.parametrize(
    ("kind", "options"),
    [(kind, {}) for kind in ("box", "discrete", "choices", "bits", "image", "image, channels first", "grid", "dict")]
    + [("image", {"normalize_images": False}), ("box", {"net_arch": [], "activation_fn": torch.nn.ReLU})],
)
def test_a_policy_gives_sb3s_values(kind, options):
    model = saved(Shows(kind), "MultiInputPolicy" if kind == "dict" else "MlpPolicy", **options)
    assert_same_values(dqn_vec.load_policy("agent.zip", env_id=Shows, env_kwargs={"kind": kind}), model, SPACES[kind])


def test_evaluate_earns_sb3s_returns_and_so_uses_no_mask():
    model = saved("Taxi-v4")
    result = dqn_vec.train(dqn_vec.Args(evaluate="agent.zip", env_id="Taxi-v4", eval_episodes=1, eval_max_steps=30))
    env = dqn_vec.load_policy("agent.zip", env_id="Taxi-v4").make_env()
    obs, total = env.reset()[0], 0
    for _ in range(30):
        obs, reward, *_ = env.step(int(model.predict(obs, deterministic=True)[0]))
        total += reward
    assert result["eval_returns"] == [total]


def test_init_from_starts_a_run_of_ours_with_its_network():
    kind = "image"  # whose first layer has to be rearranged
    model = saved(Shows(kind))
    env = {"env_id": Shows, "env_kwargs": {"kind": kind}, "num_envs": 1, "eval_episodes": 1}
    dqn_vec.train(dqn_vec.Args(init_from="agent.zip", run_dir="run", total_timesteps=4, **env))
    assert json.loads(Path("run/config.json").read_text())["hidden_sizes"] == [8, 6]
    assert_same_values(dqn_vec.load_policy("run", env_id=Shows), model, SPACES[kind])

    model = saved()  # in that run's folder, it still takes nothing from the run
    shutil.copy("agent.zip", "run")
    assert_same_values(dqn_vec.load_policy("run/agent.zip"), model, spaces.Box(-1, 1, (4,)))


def test_export_gives_sb3s_values():
    onnxruntime = pytest.importorskip("onnxruntime")
    model = saved("Acrobot-v1")
    export.main(["agent.zip", "--env-id", "Acrobot-v1", "--check-steps", "2"])
    obs = np.linspace(-1, 1, 6, dtype=np.float32)
    values = onnxruntime.InferenceSession("agent.onnx").run(["q_values"], {"obs": obs[None]})[0][0]
    np.testing.assert_allclose(values, sb3_values(model, obs), rtol=1e-5, atol=1e-6)


def test_it_opens_with_its_pickles_struck_out_unpacked_and_zipped_again():
    def without_pickles(name, contents):
        return contents.replace(b'":serialized:": "', b'":serialized:": "?') if name == "data" else contents

    model = saved()
    shutil.unpack_archive("agent.zip", "unpacked")
    for path in (rezipped(without_pickles, folder="agent/"), "unpacked"):
        assert_same_values(dqn_vec.load_policy(path), model, spaces.Box(-1, 1, (4,)))


def with_statistics(folder):
    saved()
    Path(folder).mkdir(exist_ok=True)
    VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")])).save(f"{folder}/stats.pkl")


def with_an_object_among_its_weights():
    saved()
    torch.save({"q_net.q_net.0.weight": Path("x")}, "policy.pth")
    Path(rezipped(lambda name, old: Path(name).read_bytes() if name == "policy.pth" else old)).replace("agent.zip")


def stable_baselines_2():
    with zipfile.ZipFile("agent.zip", "w") as archive:
        for name in ("data", "parameters", "parameter_list"):
            archive.writestr(name, "{}")


@pytest.mark.parametrize(
    ("write", "path", "words"),
    [
        (lambda: PPO("MlpPolicy", "CartPole-v1", device="cpu").save("agent.zip"), "agent.zip", "a PPO"),
        (lambda: saved(Shows("screen"), "CnnPolicy"), "agent.zip", "CNN policy"),
        (lambda: saved(activation_fn=torch.nn.Tanh), "agent.zip", "activation Tanh"),
        (lambda: saved(features_extractor_class=Doubling), "agent.zip", "features extractor Doubling"),
        (lambda: with_statistics("."), "agent.zip", "VecNormalize"),
        (lambda: with_statistics("agent"), "agent.zip", "VecNormalize"),  # as the RL Zoo lays them out
        (lambda: with_statistics("."), "stats.pkl", "VecNormalize"),
        (with_an_object_among_its_weights, "agent.zip", "more than tensors"),
        (stable_baselines_2, "agent.zip", "Stable-Baselines 2"),
        (lambda: torch.save(saved().policy.state_dict(), "policy.pth"), "policy.pth", "policy.pth of an SB3 model"),
        (lambda: saved("Acrobot-v1"), "agent.zip", "give its --env-id"),
        (saved, "agent", "did you mean agent.zip?"),
        (saved, ".", "name agent.zip"),
        (lambda: Path("config.yml").write_text(ZOO_CONFIG), "config.yml", "an RL Zoo YAML file"),
    ],
)
def test_what_is_not_supported_is_named(write, path, words, capsys):
    write()
    for option in ("--evaluate", "--init-from"):
        assert words in refusal(dqn_vec.main, [option, path], capsys)
    assert words in refusal(export.main, [path], capsys)


@pytest.mark.parametrize(
    ("then", "now", "words"),
    [
        ("discrete", "five numbers", "Discrete(5"),
        ("discrete", "from one", "from 0"),
        ("dict", "dict, reordered", "gear"),
    ],
)
def test_an_env_of_the_same_size_and_another_meaning_is_refused(then, now, words):
    saved(Shows(then), "MultiInputPolicy" if then == "dict" else "MlpPolicy")
    with pytest.raises(dqn_vec.UserError) as error:
        dqn_vec.load_policy("agent.zip", env_id=Shows, env_kwargs={"kind": now})
    assert words in str(error.value)


def test_config_and_the_other_script_name_them_too(capsys):
    saved()
    Path("dqn.YML").write_text(ZOO_HYPERPARAMETERS, encoding="utf-8-sig", newline="\r\n")
    Path("mine.yaml").write_text("gamma: 0.9\n")
    for path, words in [("dqn.YML", "an RL Zoo YAML file"), ("mine.yaml", "a YAML file"), ("agent.zip", "SB3 model")]:
        assert words in refusal(dqn_vec.main, ["--config", path], capsys)
    assert "use dqn_vec.py" in refusal(dqn_vec_atari.main, ["--evaluate", "agent.zip"], capsys)


def test_statistics_one_folder_up_are_seen(capsys):
    envs = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")]))
    DQN("MlpPolicy", envs, buffer_size=10).save("logs/best/best_model.zip")
    envs.save("logs/vecnormalize.pkl")
    assert "VecNormalize" in refusal(dqn_vec.main, ["--evaluate", "logs/best/best_model.zip"], capsys)


def test_a_model_that_had_a_frame_stack_gets_its_padding_or_is_refused():
    envs = VecFrameStack(DummyVecEnv([lambda: gym.make("CartPole-v1")]), 3)
    model = DQN("MlpPolicy", envs, buffer_size=10)
    model.save("model.zip")
    with pytest.raises(dqn_vec.UserError, match="padding_type='zero'"):
        dqn_vec.load_policy("model.zip", wrappers=("FrameStackObservation(3)", "FlattenObservation"))
    wrappers = ("FrameStackObservation(3, padding_type='zero')", "FlattenObservation")
    policy = dqn_vec.load_policy("model.zip", wrappers=wrappers)
    envs.seed(5)
    envs.reset()
    theirs = model.q_net(torch.as_tensor(envs.step(np.array([1]))[0]))[0].detach().numpy()
    with policy.make_env() as env:
        env.reset(seed=5)
        assert policy.q_values(env.step(1)[0]) == pytest.approx(theirs, abs=1e-6)
