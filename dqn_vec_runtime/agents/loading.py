"""Building a script's agent round saved weights."""

import ast
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from dqn_vec_runtime.agents.weights import load_weights, misfit, network_settings, read_weights
from dqn_vec_runtime.errors import UserError
from dqn_vec_runtime.interface import Agent, AnyScript, Envs, Make, Settings
from dqn_vec_runtime.runs.record import check_spaces, sources_of
from dqn_vec_runtime.settings.stored import folder_of

# What turns an observation into values. An edit to one of these may leave the weights' shapes as they were.
NETWORK = ("QNetwork", "activation", "dense_layers", "RunningNorm", "encode")


def network_code(script: Path) -> list[str]:
    definitions = (node for node in ast.walk(ast.parse(script.read_bytes())) if getattr(node, "name", "") in NETWORK)
    return [ast.unparse(node) for node in definitions]


def check_script(run_dir: Path, script: Path) -> None:
    """A run of an edited copy is not scored by another script, unless both have the same network."""
    for source in sources_of(run_dir, "script")[:1]:
        with suppress(OSError, SyntaxError, ValueError):
            if source.path.name != script.name and network_code(source.copy) != network_code(script):
                way = f"use that script, of which {source.copy} is a copy"
                raise UserError(f"the run in {run_dir} was trained by {source.path.name}, with another network; {way}")


def check_same_spaces(script: AnyScript, weights: str | Path, envs: Envs, env_id: str, only_order: bool) -> None:
    ignored = "observations" if script.stack_frames else ""  # frames are resized
    check_spaces(folder_of(weights), envs.vector.metadata.get("own_spaces"), env_id, only_order, ignored)


def load_agent(script: AnyScript, args: Settings, make: Make) -> Agent:
    """The agent that --evaluate names, with its network in `eval()` mode."""
    weights = read_weights(Path(str(args.evaluate)))
    check_script(folder_of(str(args.evaluate)), script.path)
    guesses = {name: value for name, value in network_settings(weights).items() if hasattr(args, name)}
    for settings in (args, replace(args, **guesses)):
        one_env = replace(settings, num_envs=1, vector_env="sync")
        with closing(script.make_envs(one_env, None, "scoring", make)) as envs:
            agent = script.make_agent(settings, envs)
        if not (problem := misfit(agent.q_network, weights)):
            check_same_spaces(script, str(args.evaluate), envs, args.env_id, only_order=False)
            load_weights(agent.q_network, weights)
            agent.q_network.eval()
            return agent
    way = "name the env, and use the program, that it was trained with"
    raise UserError(f"{args.evaluate} does not fit --env-id {args.env_id}: {problem}; {way}")


def start_from(path: str, agent: Agent) -> None:
    """--init-from."""
    weights = read_weights(Path(path))
    if problem := misfit(agent.q_network, weights):
        raise UserError(f"--init-from {path} does not fit: {problem}")
    for network in (agent.q_network, agent.target_network):
        load_weights(network, weights)
