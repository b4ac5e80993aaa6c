"""The preset's protocol, and the tables of its results on made-up runs."""

import json
from pathlib import Path

import pytest

import dqn_vec_atari as atari
from benchmarks import atari_100k
from benchmarks.atari_100k import BBF, GAMES, PLAIN
from benchmarks.measure.atari_100k_chances import chances_of
from benchmarks.tables import atari_100k as tables
from dqn_vec_extras import train
from dqn_vec_extras.report.records import Record
from dqn_vec_extras.report.several_envs.atari import RANDOM_AND_HUMAN


@pytest.mark.parametrize(("program", "preset"), [(atari, "atari-100k"), (train, "atari-100k-bbf")])
def test_the_preset_keeps_to_the_protocol(program, preset):
    args = program.checked(program.parse_args(["--config", preset, "--env-id", "BoxingNoFrameskip-v4"]))
    assert args.total_timesteps == 100_000 and args.total_timesteps % args.num_envs == 0
    assert not args.save_best and args.stop_return is None  # so that the final network is the one scored
    env = atari.make_env(args, 0, 1, "scoring", None)
    ale = env.unwrapped.ale
    assert ale.getFloat("repeat_action_probability") == 0 and env.action_space.n == len(ale.getMinimalActionSet())
    assert ale.getInt("max_num_frames_per_episode") == 108_000 <= env.cap * atari.FRAME_SKIP


@pytest.fixture
def shares(monkeypatch):
    """For each game that is in, how far its one run got from the random score to the human one."""
    found = {}

    def runs_on(preset, game):
        random, human = RANDOM_AND_HUMAN[game]
        score = random + found.get(game, 0) * (human - random)
        summary = {"eval_return": score, "train_seconds": 600, "eval_seconds": 120, "device": "cpu"}
        return [Record(game, game, "dqn-vec", 1, {}, [], [], [], [], summary)] * (game in found)

    monkeypatch.setattr(atari_100k, "runs_on", runs_on)
    monkeypatch.setattr(tables, "runs_on", runs_on)
    return found


def test_some_games_give_their_rows_but_no_figure_for_all(shares):
    shares.update(Boxing=0.5, Krull=2)
    assert tables.by_game(PLAIN).splitlines()[2:] == [
        "| Boxing (tuned on) | 1 | 6.1 | 9.0 | 35.7 | 0.1 | 12.1 | 0.50 | 12 |",
        "| Krull | 1 | 3,733.0 | 4,402.1 | 3,681.6 | 1,598.0 | 2,665.5 | 2.00 | 12 |",
    ]
    assert "| all 26 | atari-100k | run on 2 of these games | - | - |" in tables.summary()
    assert tables.leads(BBF) == "no game"
    tables.draw_profiles(Path("profiles.png"))
    assert not Path("profiles.png").exists()


def test_the_minutes_are_those_of_the_longest_run_on_a_cpu():
    def run(device, minutes):
        summary = {"device": device, "train_seconds": 45 * minutes, "eval_seconds": 15 * minutes}
        return Record("Pong", "Pong", "dqn-vec", 1, {}, [], [], [], [], summary)

    assert tables.longest_minutes([run("cpu", 17), run("cpu", 27), run("cuda:0", 40)]) == "27"
    assert tables.longest_minutes([run("cuda:0", 6)]) == "on a GPU"


def test_all_games_give_the_aggregates_and_the_tuned_ones_can_be_left_out(shares):
    shares.update({game: 3 if game in PLAIN.tuned_on else 0.25 for game in GAMES})
    rows = [line.split(" | ")[1:] for line in tables.summary().splitlines()[2:]]
    mean = sum(shares.values()) / 26
    assert [cell[:5] for cell in rows[0][1:]] == ["0.250", f"{mean:.3f}", "0.250"]
    assert [cell[:5] for row in (4, 5, 8) for cell in rows[row][1:]] == ["0.250"] * 9
    peers = [float(cell[:5]) for row in rows[2:4] for cell in row[1:]]
    assert peers == pytest.approx([0.280, 0.465, 0.313, 0.337, 0.616, 0.396], abs=0.002)  # as they were published
    tables.draw_profiles(Path("profiles.png"))
    assert Path("profiles.png").stat().st_size


def test_the_sentences_name_the_games_that_stand_out(shares):
    shares.update({game: tables.normalised(game, tables.PUBLISHED[game]).mean() for game in GAMES})
    shares.update(Boxing=0.3, Breakout=0.32, Krull=3, Seaquest=0.06)  # half the weaker agent's score: 0.37 and 0.31
    assert tables.FIGURES["atari_100k_failures"]() == "Boxing"
    assert tables.FIGURES["atari_100k_failures_of_all"]() == "ChopperCommand and PrivateEye"
    assert tables.FIGURES["atari_100k_leads"]() == "Krull and Seaquest"
    shares.update(dict.fromkeys(GAMES, 0.25), Krull=3)
    assert tables.FIGURES["atari_100k_iqm"]() == "0.250"


def test_the_chance_of_beating_a_peer_counts_its_runs_and_not_its_mean(shares):
    shares.update({game: 2 if game in BBF.tuned_on else 0.5 for game in GAMES})
    for peer, runs in {"DrQ(eps)": [0, 0, 0, 9], "SPR": [0, 1]}.items():
        scores = {
            game: [low + share * (high - low) for share in runs] for game, (low, high) in RANDOM_AND_HUMAN.items()
        }
        Path(f"{peer}.json").write_text(json.dumps(scores))
    found = chances_of(BBF, Path())
    assert [found["untouched"][peer][0] for peer in ("DrQ(eps)", "SPR")] == [0.75, 0.5]
    assert found["all"]["SPR"][0] == pytest.approx((10 + 16 / 2) / 26, abs=0.001)
