"""--vector-env ale: ALE's threaded vector env, made to answer as a vector of the Atari script's own envs does."""

from typing import Any

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.base.errors import UserError, tell
from dqn_vec_runtime.base.interface import Frames, Json
from dqn_vec_runtime.base.seeds import TRAIN_EPISODES, derive_seed
from dqn_vec_runtime.envs.checking.rehearsal import Findings
from dqn_vec_runtime.envs.resuming.episodes import Letter, SavedEpisode, Start
from dqn_vec_runtime.envs.stepping.vector import GuardedVector, Stepped

OPTIONS = ("repeat_action_probability", "full_action_space", "max_num_frames_per_episode")


def ale_settings(env_id: str) -> Json | None:
    """The registered arguments of one of ALE's ids, or None for another env."""
    import ale_py

    gym.register_envs(ale_py)
    name = env_id.rpartition(":")[2]
    for spec in reversed(gym.registry.values()):
        if spec.entry_point == "ale_py.env:AtariEnv" and name in (spec.id, spec.id.rpartition("-v")[0]):
            return spec.kwargs
    return None


def guard_games(args: Any, frames: Frames) -> "GuardedGames":
    """`args` are the Atari script's."""
    import ale_py

    if (settings := ale_settings(args.env_id)) is None:
        raise UserError(f"--vector-env ale runs only ALE's games, and --env-id {args.env_id} is not one")
    if unknown := [key for key in args.env_kwargs if key not in OPTIONS]:
        raise UserError(f"--env-kwargs: --vector-env ale takes {', '.join(OPTIONS)}, and not {unknown[0]!r}")
    if args.wrappers or args.action_masks:
        raise UserError("--vector-env ale takes no --wrappers or --action-masks; use sync or async")
    if args.capture_video or args.log_info:
        tell("note: with --vector-env ale, --capture-video and --log-info cover evaluation only")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    vector = ale_py.AtariVectorEnv(
        settings["game"],
        args.num_envs,
        autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
        stack_num=1,
        img_height=args.frame_size,
        img_width=args.frame_size,
        life_loss_info=True,
        reward_clipping=False,  # the raw score is reported nowhere else
        frameskip=frames.skip,
        noop_max=frames.noop_max,
        **{key: settings[key] for key in OPTIONS} | args.env_kwargs,
    )
    return GuardedGames(vector, args.env_id, args.seed, args.clip_rewards is not False)


class GuardedGames(GuardedVector):
    def __init__(self, env: Any, env_id: str, seed: int, clip_rewards: bool) -> None:
        super().__init__(env, env_id, "training", wants_masks=False, findings=Findings(has_masks=False))
        self.seed, self.clip_rewards = seed, clip_rewards
        self.single_observation_space = gym.spaces.Box(0, 255, env.single_observation_space.shape[1:], np.uint8)
        self.games = np.arange(self.num_envs)  # the number of each env's game

    def send_saved(self, saved: list[SavedEpisode]) -> None:
        """These emulators cannot be restored, so a resumed run goes on with the next games."""
        self.games = np.array([episode.start.episode for episode in saved]) + self.num_envs
        tell("note: --vector-env ale cannot restore running games, so fresh ones start")

    def reset_vector(self, seed: Any, options: Any) -> tuple[np.ndarray, Json, list[Letter]]:
        seeds = [derive_seed(self.seed, TRAIN_EPISODES, game) for game in self.games.tolist()]
        frames, info = self.env.reset(seed=np.array(seeds, np.int32))
        self.scores = np.zeros(self.num_envs)
        self.lengths = np.zeros(self.num_envs, int)
        self.frame_numbers = info["episode_frame_number"]
        return frames[:, 0], info, [Letter({}, Start(game)) for game in self.games.tolist()]

    def step_vector(self, actions: np.ndarray) -> Stepped:
        frames, rewards, terminated, truncated, info = self.env.step(actions)
        self.scores += rewards
        self.lengths += 1
        final_frames = frames[:, 0].copy()
        episodes = {"r": self.scores.copy(), "l": self.lengths.copy(), "capped": np.zeros(self.num_envs, bool)}
        starts = {}
        # A lost life is reported as an end too, but there the frame count goes on rising.
        game_over = (terminated | truncated) & (info["episode_frame_number"] <= self.frame_numbers)
        for env in game_over.nonzero()[0].tolist():
            final_frames[env] = info["final_obs"][env, 0]
            self.scores[env] = self.lengths[env] = 0
            self.games[env] += self.num_envs
            starts[env] = Start(int(self.games[env]))
        self.frame_numbers = info["episode_frame_number"]
        earnings = float(rewards.sum())
        rewards = np.sign(rewards) if self.clip_rewards else rewards
        info = info | {"final_obs": final_frames, "final_info": {"episode": episodes, "_episode": game_over}}
        return Stepped(frames[:, 0], rewards, terminated, truncated, info, starts, earnings)
