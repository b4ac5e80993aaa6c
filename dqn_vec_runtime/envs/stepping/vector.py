"""What goes round a script's vector env: checks on whole arrays, and a record from which its envs are rebuilt."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from dqn_vec_runtime.base.errors import EnvFault, UserError
from dqn_vec_runtime.base.interface import Json, Purpose, Settings
from dqn_vec_runtime.base.processes import in_worker, prepare_worker, worker_errors
from dqn_vec_runtime.base.seeds import preserved_globals, seed_globals
from dqn_vec_runtime.envs.checking.backstage import rehearse_for
from dqn_vec_runtime.envs.checking.rehearsal import Findings
from dqn_vec_runtime.envs.resuming.episodes import FIGURES, LETTER, Letter, Order, RebuildableEnv, SavedEpisode, Start
from dqn_vec_runtime.envs.resuming.freezing import NotPlain, freeze
from dqn_vec_runtime.envs.stepping.figures import figures_for
from dqn_vec_runtime.envs.stepping.infos import add_value
from dqn_vec_runtime.envs.stepping.kept_workers import KEPT
from dqn_vec_runtime.envs.stepping.tally import Tally


class Stepped(NamedTuple):
    obs: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: Json
    starts: dict[int, Start]  # of the envs in which an episode has begun
    earnings: float  # the sum of the envs' own rewards


class Rebuilt(NamedTuple):
    fresh: np.ndarray  # the envs that had to start a new episode
    is_exact: bool
    warning: str | None = None
    lost: Sequence[str] = ()  # the attributes that did not come back, and on which the env's later steps depend


def start_env(factory: Callable[[], gym.Env], seed: int, is_training: bool, seeds_once: bool) -> gym.Env:
    if in_worker():
        prepare_worker()
    seed_globals(seed)  # an env that draws its layout in its constructor is then the same env every time
    env = RebuildableEnv(factory(), is_training)
    env.boundary.seeds_once |= seeds_once
    return env


def guard(build: Callable, factories: list[Any], args: Settings, purpose: Purpose) -> "GuardedVector":
    is_training, findings = purpose == "training", Findings()
    if is_training:  # an evaluation is told the findings through its `make`
        evaluates_meanwhile = bool(args.eval_frequency or args.save_best or args.stop_return is not None)
        together = len(factories) > 1 or evaluates_meanwhile
        findings = rehearse_for(factories, args.seed, args.env_id, args.vector_env == "async", together)
    if findings.draws_when_built:
        # The network is drawn next. It is the one of a script that runs alone, whose envs move the generators on.
        for factory in factories[:1] if args.vector_env == "async" else factories:
            factory().close()
    starters = [partial(start_env, factory, args.seed, is_training, findings.restarts_on_seed) for factory in factories]
    kept = KEPT.get() if args.vector_env == "async" else None
    with preserved_globals():
        vector = kept.vector_for(build, starters) if kept else build(starters)
    guarded = GuardedVector(vector, args.env_id, purpose, args.action_masks is not False, findings)
    guarded.keeps_workers = kept is not None
    return guarded


def guard_of(vector: Any) -> "GuardedVector":
    """The one under any vector wrappers that a script has added."""
    return vector if isinstance(vector, GuardedVector) else guard_of(vector.env)


def saved_episode(state: Json, env: int, accepts_new_data: bool) -> SavedEpisode:
    """From what `GuardedVector.state_dict` gave. Earlier releases had neither orders nor attributes there."""
    return SavedEpisode(
        start=Start(**state["starts"][env]),
        actions=state["actions"][env].tolist(),
        obs=state["latest"][env].numpy(),
        accepts_new_data=accepts_new_data,
        orders=[Order(*order) for order in state["orders"][env]] if "orders" in state else [],
        attributes=state["attributes"][env] if state.get("attributes") else [],
    )


def check_legal(actions: np.ndarray, mask: np.ndarray) -> None:
    if not mask[np.arange(len(actions)), actions.T].all():
        raise UserError("an action was chosen that the env's mask forbids; call agent.act with mask=envs.mask")


class GuardedVector(gym.vector.VectorWrapper):
    """Keeps in this process, safe from a crashing env, what rebuilds each running episode."""

    env: Any

    def __init__(self, env: Any, env_id: str, purpose: Purpose, wants_masks: bool, findings: Findings) -> None:
        super().__init__(env)
        self.env_id, self.purpose, self.wants_masks, self.findings = env_id, purpose, wants_masks, findings
        self.metadata = env.metadata | {"has_masks": findings.has_masks}
        self.rows = env.num_envs
        self.evaluation_findings = findings
        self.tally = Tally()
        self.figures = figures_for(self.num_envs)
        self.workers = getattr(env, "processes", [])
        self.keeps_workers = False
        self.is_steered = False  # callbacks may change the envs between steps
        self.steps = 0
        self.waiting = False  # inside a call to the envs, or one failed
        is_same_step = env.metadata["autoreset_mode"] == gym.vector.AutoresetMode.SAME_STEP
        is_plain = type(env) is gym.vector.SyncVectorEnv and is_same_step
        self.step_all = self.step_directly if is_plain else self.step_vector

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[np.ndarray, Json]:
        obs, info, letters = self.ask(self.reset_vector, seed, options)
        self.starts: list[Start] = [letter.start for letter in letters]
        self.first_letters = letters
        self.figures.clear()  # of an episode that a resume had to give up
        self.actions: list[list[int]] = [[] for _ in letters]  # since each env's start
        self.orders: list[list[Order]] = [[] for _ in letters]  # likewise
        self.rewards = np.zeros(len(letters))  # likewise, summed
        self.accept(obs, info)
        return obs, info

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Json]:
        if self.mask is not None:
            check_legal(actions, self.mask)
        obs, rewards, terminated, truncated, info, starts, earnings = self.ask(self.step_all, actions)
        if starts:
            self.check_finite(info["final_obs"])
        for env in starts:
            self.tally.longest_episode = max(self.tally.longest_episode, len(self.actions[env]) + 1)
        self.accept(obs, info)
        self.steps += len(actions)
        self.tally.add_rewards(earnings, len(actions))
        for log, action in zip(self.actions, actions.tolist(), strict=True):
            log.append(action)
        self.rewards += rewards
        for env, start in starts.items():
            self.starts[env] = start
            self.actions[env] = []
            self.orders[env] = []
            self.rewards[env] = 0
        return obs, rewards, terminated, truncated, info

    def call(self, name: str, *arguments: Any) -> Any:
        """As Gymnasium's. A resume makes the same calls again, at the same steps of the running episodes."""
        self.note_orders(name, [arguments] * self.rows, is_call=True)
        return self.env.call(name, *arguments)

    def set_attr(self, name: str, values: Any) -> None:
        """As Gymnasium's: a list or a tuple has a value for each env. A resume repeats this too."""
        if not all(self.env.call("has_wrapper_attr", name)):
            raise UserError(f"set_attr: {self.env_id} has no attribute {name!r}")
        self.env.set_attr(name, values)
        self.note_orders(name, values if isinstance(values, list | tuple) else [values] * self.rows, is_call=False)

    def get_attr(self, name: str) -> Any:
        return self.env.get_attr(name)

    @contextmanager
    def undone(self) -> Iterator[None]:
        """The envs get back the attributes that they have now, and a resume repeats nothing that is done meanwhile."""
        orders = [list(of_env) for of_env in self.orders]
        attributes = self.env.call("present_attributes")
        yield
        self.env.call("restore_present_attributes", attributes)
        self.orders = orders

    def note_orders(self, name: str, values: Sequence[Any], is_call: bool) -> None:
        for orders, actions, value in zip(self.orders, self.actions, values, strict=True):
            try:
                orders.append(Order(len(actions), name, freeze(value, math.inf), is_call))
            except NotPlain:
                way = "give numbers, text, arrays, or lists and dicts of those"
                raise UserError(f"a checkpoint could not hold what the envs' {name} is given; {way}") from None

    def close(self, **options: Any) -> None:
        if self.keeps_workers and not self.waiting:
            self.ask(self.env.call, "release")
            self.waiting = False
            return
        if not (self.env.closed or (self.workers and self.waiting)):  # after a failed call, workers would hang
            with suppress(EOFError, ConnectionError):
                self.env.close(**options)
        for worker in self.workers:
            worker.kill()
            worker.join()
        self.env.closed = True

    # ---- Calling the envs

    def ask(self, method: Callable, *arguments: Any) -> Any:
        self.waiting = True
        try:
            if not self.workers:
                return method(*arguments)
            with worker_errors(self.steps):
                return method(*arguments)
        except EnvFault as fault:
            raise UserError(f"{self.when(fault.index)}, {fault}") from None

    def add_info(self, infos: Json, info: Json, env: int) -> None:
        for key, value in info.items():
            if key == FIGURES:
                self.figures.add(env, value)
            else:
                add_value(infos, key, value, env, self.rows)

    def add_end(self, infos: Json, final_obs: np.ndarray, final_info: Json, env: int) -> None:
        add_value(infos, "final_obs", final_obs, env, self.rows)
        self.add_info(infos.setdefault("final_info", {}), final_info, env)

    def reset_vector(self, seed: Any, options: Any) -> tuple[np.ndarray, Json, list[Letter]]:
        obs, posted = self.env.reset(seed=seed, options=options)
        infos: Json = {}
        for env, letter in enumerate(posted[LETTER]):
            self.add_info(infos, letter.info, env)
        return obs, infos, list(posted[LETTER])

    def step_vector(self, actions: np.ndarray) -> Stepped:
        obs, rewards, terminated, truncated, posted = self.env.step(actions)
        infos: Json = {}
        earnings = [letter.earnings for letter in posted[LETTER]]
        for env in np.flatnonzero(terminated | truncated).tolist():
            last = posted["final_info"][LETTER][env]
            self.add_end(infos, posted["final_obs"][env], last.info, env)
            earnings[env] = last.earnings
        for env, letter in enumerate(posted[LETTER]):
            self.add_info(infos, letter.info, env)
        starts = {env: letter.start for env, letter in enumerate(posted[LETTER]) if letter.start}
        return Stepped(obs, rewards, terminated, truncated, infos, starts, sum(earnings))

    def step_directly(self, actions: np.ndarray) -> Stepped:
        """The same as `step_vector`, without Gymnasium's handling of other modes, which costs as much as CartPole."""
        observations, rewards = [], []
        terminations = np.zeros(self.rows, bool)
        truncations = np.zeros(self.rows, bool)
        starts = {}
        earnings = 0.0
        infos: Json = {}
        for index, (env, action) in enumerate(zip(self.env.envs, actions.tolist(), strict=True)):
            obs, reward, terminated, truncated, info = env.env.step(action)
            earnings += env.boundary.take_earnings()
            if terminated or truncated:
                terminations[index] = terminated
                truncations[index] = truncated
                self.add_end(infos, obs, env.completed(info, env.boundary.ending()), index)
                obs, letter = env.begin()
                info = letter.info
                if letter.start:
                    starts[index] = letter.start
            if info:
                self.add_info(infos, info, index)
            observations.append(obs)
            rewards.append(reward)
        stacked = np.array(observations, self.env.single_observation_space.dtype)
        return Stepped(stacked, np.array(rewards, float), terminations, truncations, infos, starts, earnings)

    # ---- Checks

    def when(self, env: int) -> str:
        kind = "step" if self.purpose == "training" else "evaluation step"
        return f"at {kind} {self.steps + env + 1}"

    def check_finite(self, obs: np.ndarray) -> None:
        if obs.dtype.kind == "f" and np.count_nonzero(np.isfinite(obs)) < obs.size:
            env = int(np.argwhere(~np.isfinite(obs))[0, 0])
            raise UserError(f"{self.when(env)}, env {env} of {self.env_id} gave a NaN or infinite observation")

    def accept(self, obs: np.ndarray, info: Json) -> None:
        self.check_finite(obs)
        self.latest = obs
        self.mask = info.get("action_mask") if self.wants_masks else None
        self.waiting = False

    # ---- Saving and rebuilding

    def state_dict(self) -> dict[str, Any]:
        all_actions = torch.tensor([action for log in self.actions for action in log], dtype=torch.int32)
        return {
            "steps": self.steps,
            "starts": [start._asdict() for start in self.starts],
            "actions": list(all_actions.split([len(log) for log in self.actions])),  # one storage is quicker to save
            "orders": [list(map(tuple, orders)) for orders in self.orders],
            "attributes": self.env.call("present_attributes") if self.is_steered and not self.waiting else None,
            "latest": torch.tensor(self.latest),
            "rewards": torch.tensor(self.rewards),
        }

    def rebuild(self, state: dict[str, Any], reset: Callable[[], None], accepts_new_data: bool) -> Rebuilt:
        """Rebuild the running episodes during the script's `reset`."""
        saved = [saved_episode(state, env, accepts_new_data) for env in range(self.rows)]
        self.ask(self.send_saved, saved)
        self.steps = state["steps"]
        reset()
        fresh = np.array([letter.rebuilt_rewards is None for letter in self.first_letters])
        for env in np.flatnonzero(~fresh):
            self.actions[env] = saved[env].actions
            self.orders[env] = saved[env].orders
            self.rewards[env] = self.first_letters[env].rebuilt_rewards
        same_rewards = state["rewards"] is None or np.array_equal(self.rewards, state["rewards"])
        is_complete = all(episode.start.is_complete for episode in saved)
        is_exact = same_rewards and is_complete and all(letter.is_exact for letter in self.first_letters)
        unsaved = sorted({name for episode in saved for name in episode.start.unsaved})
        lost = sorted({name for episode in saved for name in episode.start.lost})
        if (fresh.any() or not same_rewards) and self.findings.follows_seed:
            lost = unsaved  # the same seeds and actions have led elsewhere, so those matter
        warning = None
        if fresh.any():
            count = f"{fresh.sum()} of {len(fresh)} envs could not be rebuilt from a seed and actions"
            warning = f"{count}; their episodes are closed as truncated and fresh ones start"
        elif not is_exact:
            warning = f"not all of {self.env_id}'s state or data came back"
        if warning and unsaved:
            warning += f" ({', '.join(unsaved)} could not be saved)"
        return Rebuilt(fresh, is_exact and not fresh.any(), warning, lost)

    def lost_names(self) -> list[str]:
        """What a resume from now would be known to lose."""
        return sorted({name for start in self.starts for name in start.lost})

    def send_saved(self, saved: list[SavedEpisode]) -> None:
        self.env.set_attr("saved", saved)
