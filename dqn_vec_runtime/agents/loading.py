"""Building a script's agent round saved weights."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from dqn_vec_runtime.agents.fingerprint import check_same_network, fingerprint
from dqn_vec_runtime.agents.weights import load_weights, misfit, network_settings, read_weights
from dqn_vec_runtime.errors import UserError
from dqn_vec_runtime.interface import Agent, AnyScript, Envs, Make, Settings
from dqn_vec_runtime.runs.record import check_spaces
from dqn_vec_runtime.settings.stored import folder_of


def check_same_spaces(script: AnyScript, weights: str | Path, envs: Envs, env_id: str, only_order: bool) -> None:
    ignored = "observations" if script.stack_frames else ""  # frames are resized
    check_spaces(folder_of(weights), envs.vector.metadata.get("own_spaces"), env_id, only_order, ignored)


def load_agent(script: AnyScript, args: Settings, make: Make) -> Agent:
    """The agent that --evaluate names, with its network in `eval()` mode."""
    weights = read_weights(Path(str(args.evaluate)))
    guesses = {name: value for name, value in network_settings(weights).items() if hasattr(args, name)}
    for settings in (args, replace(args, **guesses)):
        one_env = replace(settings, num_envs=1, vector_env="sync")
        with closing(script.make_envs(one_env, None, "scoring", make)) as envs:
            agent = script.make_agent(settings, envs)
        if not (problem := misfit(agent.q_network, weights)):
            check_same_spaces(script, str(args.evaluate), envs, args.env_id, only_order=False)
            spaces = envs.vector.metadata.get("own_spaces")
            check_same_network(folder_of(str(args.evaluate)), fingerprint(script, agent, envs), spaces)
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
