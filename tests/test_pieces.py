"""The replay on disk: pieces that are written once, and shared between checkpoints."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from helpers import go_back, newest_checkpoint, same_weights, small

from dqn_vec_runtime.checkpoints.pieces import Pieces
from dqn_vec_runtime.folder.tensors import read_tensors


def rows(piece):
    return len(next(iter(piece["bulk"].values())))


def test_each_transition_is_written_once_and_the_disk_holds_about_one_buffer(script, monkeypatch):
    written, cut = Counter(), Pieces.cut
    monkeypatch.setattr(Pieces, "cut", lambda self, a, b: written.update(range(a, b)) or cut(self, a, b))
    script.train(small(script, run_dir="run", buffer_size=480, total_timesteps=1200, end_e=1.0, learning_starts=1190,
                       checkpoint_frequency=100, keep_checkpoints=3))  # fmt: skip
    assert written.total() == 1200 + 12 * 8 - 4  # each checkpoint also holds the newest row, and the ring's head
    on_disk = sum(rows(read_tensors(path)) for path in Path().rglob("frames_*.pt"))
    assert 480 <= on_disk <= 496 + 2 * 100 + 100  # one ring, what the older checkpoints add, and one piece


@pytest.mark.parametrize("frequency", [4, 36, 230])
def test_any_checkpoint_restores_the_ring(script, frequency):
    total = 128 if frequency == 4 else 240  # either way, the ring has wrapped
    script.train(small(script, run_dir="whole", total_timesteps=total, checkpoint_frequency=frequency,
                       keep_checkpoints=4))  # fmt: skip
    shutil.copytree("whole", "run")
    go_back("run", 1 if frequency == 230 else 3)
    script.main(["--resume", "run"])
    assert same_weights("run", "whole")


def test_a_lost_piece_is_named_and_a_checkpoint_that_does_without_it_serves(script, capsys):
    script.train(small(script, run_dir="whole", checkpoint_frequency=200))
    shutil.copytree("whole", "run")
    piece = max(Path("run").rglob("frames_*.pt"))
    piece.unlink()
    script.main(["--resume", "run"])
    assert f"{piece} is missing" in capsys.readouterr().err and same_weights("run", "whole")


def test_a_damaged_piece_that_all_checkpoints_share_costs_only_old_transitions(script, capsys, monkeypatch):
    script.train(small(script, run_dir="run", checkpoint_frequency=40, keep_checkpoints=2, buffer_size=400))
    piece = Path("run/checkpoints/frames_000000000116.pt")
    piece.write_bytes(piece.read_bytes()[:100])
    drawn, gather = [], script.ReplayBuffer.gather
    monkeypatch.setattr(script.ReplayBuffer, "gather", lambda self, ids: drawn.extend(ids) or gather(self, ids))
    script.main(["--resume", "run", "--total-timesteps", "300"])
    errors = capsys.readouterr().err
    assert f"{piece} is damaged" in errors and "carrying on with the weights" in errors
    script.main(["--resume", "run", "--total-timesteps", "400"])
    assert "warning" not in capsys.readouterr().err
    assert 116 <= min(drawn) < 240 and newest_checkpoint("run")["agent"]["counts"][0] == 36
