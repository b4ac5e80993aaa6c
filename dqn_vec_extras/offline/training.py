"""A run on a log: the script's run, with a loop that only learns."""

import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import dqn_vec
from dqn_vec import Envs, Purpose, boundaries, learning_due
from dqn_vec_extras._agent.agent import Agent, make_player
from dqn_vec_extras._agent.networks import make_network
from dqn_vec_extras._common.recipe import Recipe
from dqn_vec_extras.offline import held_out
from dqn_vec_extras.offline.learners import Cloner, ConservativeAgent
from dqn_vec_extras.offline.log import Log
from dqn_vec_extras.offline.replay import LogReplay
from dqn_vec_extras.offline.settings import FIXED_ON_RESUME, Args, finish_settings
from dqn_vec_runtime import Json, OnEvaluation, UserError, say, tell
from dqn_vec_runtime.public.envs import NO_ENV, CheckedEnv, Layout, StandIn, columns_of, layout_of, write_spaces
from dqn_vec_runtime.public.runs import check_finite, folder_of, read_record

MOST_MEASURED = 4096  # held-out transitions behind a figure that is logged on the way


class Run(dqn_vec.Run):
    """Its steps are updates."""

    replay: LogReplay

    def commit(self) -> None:
        step, now = self.global_step, time.perf_counter()
        self.learned_until = min(step, self.args.total_timesteps)
        self.seconds += now - self.clock
        self.clock = now
        if boundaries(step - self.args.num_envs, step, self.args.log_frequency) or self.is_over:
            self.log_learning()
        self.bar.update(self.learned_until - self.bar.n)
        self.supervisor.commit()

    def log_learning(self) -> None:
        step, ids = self.global_step, self.replay.held_out_ids
        values = {tag: value.mean().item() for tag, value in self.agent.metrics.items()}
        figures = held_out.measure(self.agent, self.replay, ids[:: 1 + len(ids) // MOST_MEASURED])
        values |= {f"held_out/{name}": value for name, value in figures.items()}
        self.log(step, values | {"charts/SPS": step / self.seconds})
        self.bar.set_postfix(figures, refresh=False)
        check_finite(self.agent.q_network, step)


def learn(args: Args, run: Run, agent: Agent, replay: LogReplay) -> None:
    """The script's loop, without acting and storing."""
    while not run.is_over:
        run.global_step += args.num_envs
        updates, syncs = learning_due(args, run.learned_until, run.global_step)
        batches = replay.sample(len(updates))
        for due in sorted({*updates, *syncs}):
            if due in updates:
                agent.update(next(batches), due)
            if due in syncs:
                agent.sync_target()
        run.commit()


def inputs_of(earlier_run: str | None) -> list[str] | Layout | None:
    """With no env, only names say what each of a saved network's inputs means."""
    if not earlier_run:
        return None
    observations = (read_record(folder_of(earlier_run)).get("spaces") or {}).get("observations", [])
    return columns_of(earlier_run) or (layout_of(observations) if len(observations) > 1 else None)


def read_log(args: Args) -> Log:
    name = str(args.log)
    uses_masks = args.action_masks is not False
    if args.env_id == NO_ENV:
        actions = gym.spaces.Discrete(args.num_actions) if args.num_actions else None
        return Log(name, None, actions, uses_masks, inputs_of(args.resume or args.init_from))
    with closing(CheckedEnv(dqn_vec.support.load_env(args, None), args.env_id, 0, args.action_masks)) as env:
        return Log(name, env.observation_space, env.actions.space, uses_masks)


def make_stand_in(log: Log, args: Args, index: int, num_envs: int, purpose: Purpose, _: Path | None) -> gym.Env:
    return dqn_vec.SeededEnv(StandIn(log.observation_space, log.action_space), args, index, num_envs, purpose)


def make_agent(args: Args, envs: Envs, replay: LogReplay) -> Agent:
    """It has the statistics of the log from the start. A saved network brings its own."""
    q_network = make_network(args, envs).to(replay.device)
    if q_network.norm:
        for ids in np.array_split(replay.training_ids, 1 + len(replay.training_ids) // held_out.BLOCK):
            q_network.norm.observe(replay.take(replay.obs, ids))
    if args.method == "cloning":
        return Cloner(args, q_network, replay.device)
    agent = (ConservativeAgent if args.cql_weight else Agent)(args, q_network, replay.device)
    agent.observe_rewards(replay.rewards[replay.training_ids])
    return agent


def log_figures(log: Log, agent: Agent, replay: LogReplay) -> dict[str, Any]:
    """For the summary."""
    if figures := held_out.measure(agent, replay, replay.held_out_ids):
        say(held_out.describe(figures, len(replay.held_out_ids)))
    return {
        "log_transitions": replay.added,
        "log_return": None if log.returns is None else float(log.returns.mean()),
        "held_out_transitions": len(replay.held_out_ids),
        "held_out_td_error": figures.get("td_error"),
        "held_out_agreement": figures.get("agreement"),
    }


def run_recipe(args: Args, on_evaluation: OnEvaluation | None) -> Json:
    if on_evaluation and args.env_id == NO_ENV:
        raise UserError("without --env-id there is no return to choose by; name an env")
    log = read_log(args)
    log.accepts_new_data = "log" in args.chosen or args.inexact_resume
    make = partial(make_stand_in, log) if args.env_id == NO_ENV else dqn_vec.make_env
    with Run(args, on_evaluation) as run, closing(Envs(args, make=make)) as envs:
        replay = LogReplay(args, log, run.device)
        agent = make_agent(args, envs, replay)
        run.start(envs, agent, replay, log=log)
        say(f"{log.name}: {log.describe()}")
        for note in log.notes:
            tell(f"note: {note}")
        if args.env_id == NO_ENV:
            write_spaces(run.dir, log.observation_space, log.action_space, log.columns)
        learn(args, run, agent, replay)
        return run.finish(**log_figures(log, agent, replay))


SCRIPT = dqn_vec.script.for_recipe(
    Args, fixed_on_resume=FIXED_ON_RESUME, make_agent=make_player, finish_settings=finish_settings, steps_envs=False
)
RECIPE = Recipe(SCRIPT, run_recipe)
