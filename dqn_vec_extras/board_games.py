"""A turn-based PettingZoo game as a one-player env. Importing this module registers AgainstRandom-v0."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

try:
    import pettingzoo
except ImportError:
    raise gym.error.DependencyNotInstalled("board games need: pip install 'pettingzoo>=1.28' pygame-ce") from None

MAX_DEALS = 100  # games in a row that may end before the agent's first turn


class AgainstRandom(gym.Env):
    """The agent takes one seat, and every other player makes random legal moves.

    `game` is a PettingZoo id, or an AEC env. `seat` counts from 0, and unset it is drawn for each game. The legal moves
    are in `info["action_mask"]`, and a step's reward is all that the seat gained until its next turn.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}

    def __init__(
        self,
        game: Any = "classic/tictactoe_v3",
        seat: int | None = None,
        game_kwargs: dict[str, Any] | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.render_mode = render_mode
        if not isinstance(game, str):
            check_own_game(game, game_kwargs)
        self.game = make_game(game, render_mode, game_kwargs or {}) if isinstance(game, str) else game
        players = self.game.possible_agents
        if seat is not None and (type(seat) is not int or not 0 <= seat < len(players)):
            raise gym.error.Error(f"seat {seat!r} is not one of the game's; use 0 to {len(players) - 1}")
        if not all(isinstance(self.game.action_space(player), gym.spaces.Discrete) for player in players):
            raise gym.error.Error(f"the game {game} has actions that are not Discrete")
        self.seats = players if seat is None else [players[seat]]
        spaces = [(self.game.observation_space(player), self.game.action_space(player)) for player in self.seats]
        if any(pair != spaces[0] for pair in spaces):
            raise gym.error.Error(f"the players of {game} have different spaces; choose a seat")
        seen, self.action_space = spaces[0]
        self.observation_space = seen["observation"] if isinstance(seen, gym.spaces.Dict) and is_pair(seen) else seen

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.player = self.seats[self.np_random.integers(len(self.seats))]
        for _ in range(MAX_DEALS):
            self.game.reset(seed=int(self.np_random.integers(2**31)), options=options)
            obs, _, terminated, truncated, info = self.play_until_own_turn()
            if not (terminated or truncated):
                return obs, info
        raise gym.error.Error(f"{MAX_DEALS} games in a row ended before {self.player} had a turn")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.game.step(int(action))
        return self.play_until_own_turn()

    def play_until_own_turn(self) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Each player gets a last turn when the game ends, at which it learns the outcome and passes None."""
        while True:
            obs, reward, terminated, truncated, info = self.game.last()
            space = self.game.action_space(self.game.agent_selection)
            mask = find_mask(obs, info, space.n)
            if self.game.agent_selection == self.player:
                if isinstance(obs, Mapping) and is_pair(obs):
                    obs = obs["observation"]
                return obs, float(reward), bool(terminated), bool(truncated), info | {"action_mask": mask}
            is_out = terminated or truncated
            self.game.step(None if is_out else int(space.start + self.random_move(mask, space.n)))

    def random_move(self, mask: Any, moves: int) -> int:
        mask = np.ravel(mask)
        legal = np.flatnonzero(mask > 0)
        if len(mask) != moves or not len(legal) or (mask < 0).any():
            wanted = f"one value for each of its {moves} moves: 1 if it is legal, as some must be, and else 0"
            raise gym.error.Error(f"the game gave {self.game.agent_selection} the mask {mask}; it must have {wanted}")
        return self.np_random.choice(legal)

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()


def find_mask(obs: Any, info: Mapping[str, Any], moves: int) -> Any:
    """PettingZoo has it in the observation or in the info. Without one, every move is legal."""
    for place in (obs, info):
        if isinstance(place, Mapping) and place.get("action_mask") is not None:
            return place["action_mask"]
    return np.ones(moves, np.int8)


def check_own_game(game: Any, game_kwargs: dict[str, Any] | None) -> None:
    if isinstance(game, type) or not hasattr(game, "last"):
        raise gym.error.Error(f"the game {game!r} is not turn-based; give a PettingZoo id or an instance of an AEC env")
    if game_kwargs:
        raise gym.error.Error("game_kwargs has no effect on a game that is already made; drop it")


def is_pair(parts: Any) -> bool:
    """Whether an observation, or its space, is PettingZoo's pair of a board and its legal moves."""
    return set(parts.keys()) == {"observation", "action_mask"}


def make_game(name: str, render_mode: str | None, game_kwargs: dict[str, Any]) -> Any:
    try:
        return pettingzoo.make("aec", name, render_mode=render_mode, **game_kwargs)
    except Exception as error:  # an unknown id, a library that the game needs, or a wrong argument
        raise gym.error.Error(f"PettingZoo cannot make the game {name!r}: {' '.join(str(error).split())}") from None


gym.register("AgainstRandom-v0", f"{__name__}:AgainstRandom")
