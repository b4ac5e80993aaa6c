import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CPU, flags, refusal, same_weights, scalars, small
from probe_envs import numbers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dqn_vec_atari
from dqn_vec_extras import key_door, prediction_checks, self_imitation
from dqn_vec_extras.self_imitation import Args, train
from dqn_vec_extras.self_imitation.learner import Learner
from dqn_vec_extras.self_imitation.network import QNetwork
from dqn_vec_extras.self_imitation.prediction import BooleanHead, side_by_side
from dqn_vec_extras.self_imitation.replay import Replay
from dqn_vec_runtime.folder.tensors import list_checkpoints


def settings(env="Labelled", env_kwargs=None, **changes):
    own = {}
    if changes.get("prediction_weight", 1):
        own = {"labels": "moved, level,map,reward", "horizon": 3}
        own |= {} if "labels" in changes else {"map_batch_size": 2}
    if own or changes.get("imitation_weight", 1):
        own["sequence_batch_size"] = 4
    return Args(**asdict(small(dqn_vec_atari, env, env_kwargs)) | own | changes)


def test_with_both_weights_at_0_it_is_plain_dqn():
    dqn_vec_atari.train(small(dqn_vec_atari, "Labelled", run_dir="plain", n_step=2))
    train(settings(run_dir="off", n_step=2, imitation_weight=0, prediction_weight=0))
    assert same_weights("plain", "off") and same_weights("off", "plain")
    for name, more in [("imitation_weight", {}), ("prediction_weight", {"elite_fraction": 0.5})]:
        train(settings(run_dir=name, n_step=2, **{name: 0}, **more))
        assert not same_weights("plain", name)


@pytest.mark.parametrize(("num_envs", "vector_env"), [(1, "sync"), (3, "async")])
def test_counts_logs_and_exact_resume(num_envs, vector_env, capsys):
    summary = train(settings(num_envs=num_envs, vector_env=vector_env, run_dir="whole", checkpoint_frequency=150,
                             log_frequency=60, image_frequency=100, elite_fraction=0.5))  # fmt: skip
    assert (summary["updates"], summary["target_syncs"]) == (20, 4)
    logged, images = scalars("whole"), EventAccumulator("whole").Reload().Images("predicted_and_true/map")
    assert {f"losses/predict_{name}" for name in ("moved", "level", "map", "reward")} < logged.keys()
    assert logged["losses/imitation"][1][-1] > 0 and len(images) == 2

    shutil.copytree("whole", "broken")
    list_checkpoints(Path("broken"))[-1].unlink()
    self_imitation.main(["--resume", "broken", "--image-frequency", "0"])
    assert same_weights("whole", "broken") and "warning" not in capsys.readouterr().err
    self_imitation.main(["--evaluate", "whole"])
    assert f"eval_return={summary['eval_return']:.2f}" in capsys.readouterr().out


@pytest.mark.parametrize("action", [0, 1])
def test_imitation_alone_copies_the_best_episodes(action):
    """No reward ever comes, so only the longest episodes show which action is the safe one. With gamma 0, DQN's own
    loss cannot favour it either: it draws both values to 0."""

    def trained(weight):
        elite = {"elite_by": "length", "elite_bar": 3} if weight else {}
        args = settings("Ledge", {"safe": action}, prediction_weight=0, imitation_weight=weight, gamma=0.0, end_e=1.0,
                        learning_starts=200, train_frequency=4, learning_rate=1e-3, total_timesteps=400,
                        buffer_size=400, **elite)  # fmt: skip
        return dqn_vec_atari.load_policy(train(args)["run_dir"])

    imitating, plain = trained(1.0), trained(0.0)
    env = imitating.make_env()
    obs, _ = env.reset()
    lead, plain_lead = (np.subtract(*policy.q_values(obs)[[action, 1 - action]]) for policy in (imitating, plain))
    assert lead > 0.1 > abs(plain_lead), (lead, plain_lead)
    assert [env.step(imitating(obs))[2:4] for _ in range(6)] == [(False, False)] * 5 + [(False, True)]


def test_an_elite_step_teaches_only_what_the_network_does_not_expect():
    args = settings("Chain", labels="", prediction_weight=0, num_envs=1, gamma=0.5, imitation_temperature=0.5)
    replay, envs = Replay(args, (4, 36, 36), {}, CPU), dqn_vec_atari.Envs(args)
    envs.reset()
    steps = [envs.step(np.zeros(1, int)) for _ in range(12)]
    for step in steps:
        replay.add(step)
    ended = max(index for index, step in enumerate(steps) if step.done) + 1
    states = [numbers(step.obs, 3).argmax() for step in steps[:ended]]
    assert replay.achieved[:ended].tolist() == [0.5 ** (2 - state) for state in states]

    agent = Learner(args, QNetwork(args, (4, 36, 36), 2, {}), CPU)
    agent.q_network = lambda history: torch.full((len(history), 2), 0.75)
    losses = [agent.imitation_loss(replay.windows(np.array([0])), torch.tensor([g])) for g in (0.5, 1.0, torch.inf)]
    assert losses == pytest.approx([0, np.log(2) + 0.5**2, np.log(2)])


def test_predictions_are_learned_and_beat_both_baselines():
    train(
        settings(
            run_dir="run",
            labels="moved,level,map",
            imitation_weight=0,
            prediction_weight=1.0,
            num_envs=1,
            end_e=1.0,
            learning_rate=3e-3,
            total_timesteps=300,
            learning_starts=100,
            train_frequency=3,
            buffer_size=300,
            sequence_batch_size=8,
            map_batch_size=8,
        )
    )
    args = self_imitation.checked(Args(evaluate="run"))
    scores = prediction_checks.score(*prediction_checks.play(args, 200))
    for name in ("moved", "map"):
        assert scores[name]["predicted"] < 0.5 * min(scores[name]["constant"], scores[name]["unchanged"]), scores
    assert scores["moved"]["auc"] > 0.85


def test_the_baselines_and_auc_by_hand():
    truth, mask = np.array([[0, 1], [0, 0], [1, 1]], bool), np.array([[1, 1], [1, 1], [1, 0]], bool)
    guesses = np.array([[0, 0.5], [0.25, 0], [0.1, 0]])
    scores = prediction_checks.compare(BooleanHead(()), guesses, truth, np.zeros(3, bool), mask)
    assert [scores[name] ** 2 for name in ("predicted", "constant", "unchanged", "auc")] == pytest.approx(
        [(0.25 + 0.0625 + 0.81) / 5, 0.4 * 0.6, 0.4, 0.25]
    )


def test_the_picture_has_each_prediction_beside_its_truth():
    predicted, truth = torch.zeros(2, 3, 4, 5), torch.zeros(2, 3, 4, 5)
    predicted[1, 2], truth[0, 0] = 1, 1
    picture = side_by_side(predicted, truth)
    assert picture.shape == (2 * 6, 3 * 15, 3) and picture[0, 6].any() and not picture[0, 0].any()
    assert (picture[6:10, 30:35] == picture[0, 6]).all() and not picture[6:10, 36:41].any()


@pytest.mark.parametrize("changes", [
    {"env_id": "dqn_vec_extras.commonroad:CommonRoadPixels-v0", "labels": "collision,offroad,speed,segmentation"},
    {"env_id": "BreakoutNoFrameskip-v4", "labels": "lives,reward", "vector_env": "sync"},
    {"env_id": "ALE/Pong-v5", "labels": "reward", "vector_env": "ale"},
], ids=["driving", "atari", "ale"])  # fmt: skip
def test_it_runs_on_real_envs(changes):
    args = settings(num_envs=2, total_timesteps=60, eval_max_steps=3, eval_episodes=1, **changes)
    assert train(replace(args, env_kwargs={}))["updates"] == 2


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--labels", "moved,speed"], "no 'speed'; it has moved, level, map, name, reward"),
        (["--labels", "name"], "'name' cannot"),
        (["--labels", " "], "nothing to predict"),
        (["--elite-fraction", "2"], "--elite-fraction 2"),
        (["--horizon", "30"], "--horizon 30"),
        (["--elite-bar", "nan"], "--elite-bar nan"),
        (["--vector-env", "ale"], "has only reward"),
        (["--imitation-weight", "0", "--elite-fraction", "0.5"], "--elite-fraction"),
        (["--prediction-weight", "0", "--horizon", "2"], "--horizon"),
        (["--labels", "moved", "--map-batch-size", "3"], "--map-batch-size has no effect"),
        (["--buffer-size", "2e5", "--sequence-batch-size", "1e5", "--horizon", "1e4"], "--sequence-batch-size 100000"),
    ],
)
def test_refusals_at_start_up(more, cause, capsys):
    assert cause in refusal(self_imitation.main, [*flags(settings(run_dir="run")), *more], capsys)
    assert not Path("run").exists()


def test_a_label_that_stops_coming_is_named():
    with pytest.raises(dqn_vec_atari.UserError, match="at step 20, env 0 reported no label 'moved'"):
        train(settings(env_kwargs={"drop_at": 5}))


def test_a_class_that_would_not_be_learned_is_refused():
    with pytest.raises(dqn_vec_atari.UserError, match="'map' has a class 2.*--map-classes 3"):
        train(settings(map_classes=2))


def test_a_presets_settings_of_a_loss_that_is_typed_off_are_dropped():
    args = self_imitation.checked(self_imitation.parse_args("--config key-door --prediction-weight 0".split()))
    assert (args.labels, args.sequence_batch_size) == (Args.labels, 16)


def test_the_update_is_one_graph(traced_only, capsys):
    assert train(settings(compile=True, total_timesteps=80))["compiled"] and "warning" not in capsys.readouterr().err


def test_the_door_opens_only_with_the_key():
    env = key_door.KeyDoor()
    env.reset(seed=0)
    assert [env.step(action) for action in [1] * 2 + [2] * 5 + [1]][-1][4]["bumped"] and env.place == (5, 2)
    steps = [env.step(action) for action in [0] * 5 + [3] * 2 + [2] * 5 + [1] * 5 + [0] * 5]
    assert [step[1] for step in steps] == [0] * (len(steps) - 1) + [1] and steps[-1][2]


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_on_a_gpu(compiled):
    summary = train(settings(device="cuda", compile=compiled, run_dir="run", image_frequency=100))
    assert (summary["device"], summary["compiled"]) == ("cuda:0", compiled)
    assert not summary["reproducible"]  # it predicts a map
    assert train(Args(resume="run", device="cpu", total_timesteps=300))["updates"] == 26


def test_the_fast_path_takes_a_batch_with_labels_and_keeps_the_weights():
    assert train(settings(run_dir="fast", total_timesteps=360))["fast_path"]
    train(settings(run_dir="plain", total_timesteps=360, fast_path=False))
    assert same_weights("fast", "plain")
