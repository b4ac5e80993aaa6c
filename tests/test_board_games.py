import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import refusal

import dqn_vec

pettingzoo = pytest.importorskip("pettingzoo")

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


class Relaid(pettingzoo.utils.BaseWrapper):
    """Tic-tac-toe, in which an illegal move forfeits, with its mask beside two more keys or in the info."""

    def __init__(self, place, encode=np.asarray):
        super().__init__(pettingzoo.make("aec", "classic/tictactoe_v3"))
        self.place, self.encode = place, encode

    def observation_space(self, agent):
        pair = self.env.observation_space(agent)
        return pair["observation"] if self.place == "info" else gym.spaces.Dict(turn=gym.spaces.Discrete(2), **pair)

    def last(self, observe=True):
        obs, *outcome, info = self.env.last()
        mask = {"action_mask": self.encode(obs["action_mask"])}
        if self.place == "info":
            return obs["observation"], *outcome, info | mask
        return obs | mask | {"turn": 0}, *outcome, info


@pytest.mark.parametrize("place", ["obs", "info"])
def test_the_opponent_finds_the_mask_wherever_it_is(place):
    env = AgainstRandom(Relaid(place))
    if place == "obs":
        env = gym.wrappers.TransformObservation(env, lambda obs: obs["observation"], None)
    for seed in range(10):
        assert np.array_equal(play(env, seed)[1], play(AgainstRandom(), seed)[1])


def test_a_game_that_cannot_be_read_is_refused():
    with pytest.raises(gym.error.Error, match="1 if it is legal"):
        AgainstRandom(Relaid("info", lambda mask: np.where(mask, 0, -np.inf)), seat=1).reset(seed=0)
    with pytest.raises(gym.error.Error, match="game_kwargs has no effect"):
        AgainstRandom(Relaid("info"), game_kwargs={"size": 4})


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
