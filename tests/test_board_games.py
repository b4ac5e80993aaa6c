import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import refusal

import dqn_vec

pytest.importorskip("pettingzoo")

from dqn_vec_extras.board_games import AgainstRandom  # noqa: E402

ENV_ID = "dqn_vec_extras.board_games:AgainstRandom-v0"


def has_line(marks):
    return any(line.all() for line in [*marks, *marks.T, marks.diagonal(), np.fliplr(marks).diagonal()])


def play(env, seed):
    """A game of random legal moves: the first and last boards, and the rewards."""
    rng, rewards, done = np.random.default_rng(seed), [], False
    first, info = env.reset(seed=seed)
    board = first
    while not done:
        assert (info["action_mask"] == (board.sum(2) == 0).ravel()).all()
        board, reward, done, _, info = env.step(rng.choice(np.flatnonzero(info["action_mask"])))
        rewards.append(reward)
    return first, board, rewards


@pytest.mark.parametrize(("seat", "marks_at_the_start"), [(0, {0}), (1, {1}), (None, {0, 1})])
def test_the_reward_is_the_outcome_on_the_final_board(seat, marks_at_the_start):
    env = AgainstRandom(seat=seat)
    games = [play(env, seed) for seed in range(60)]
    for _, board, rewards in games:
        assert rewards[-1] == has_line(board[..., 0]) - has_line(board[..., 1]) and not any(rewards[:-1])
    assert {rewards[-1] for _, _, rewards in games} == {-1, 0, 1}
    assert {first.sum() for first, _, _ in games} == marks_at_the_start


def test_a_seed_decides_the_opponents_moves():
    boards = [play(AgainstRandom(), seed)[1].tolist() for seed in (1, 1, 2)]
    assert boards[0] == boards[1] != boards[2]


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("game", ["classic/tictactoe_v3", "classic/connect_four_v3"])
def test_gymnasiums_checker(game):
    check_env(AgainstRandom(game), skip_render_check=True)


@pytest.mark.parametrize(("kwargs", "cause"), [
    ('{"game": "noughts"}', "cannot make the game 'noughts'"), ('{"seat": 2}', "use 0 to 1"),
    ('{"game_kwargs": {"size": 4}}', "size"),
])  # fmt: skip
def test_refusals(kwargs, cause, capsys):
    assert cause in refusal(dqn_vec.main, ["--env-id", ENV_ID, "--env-kwargs", kwargs], capsys)
