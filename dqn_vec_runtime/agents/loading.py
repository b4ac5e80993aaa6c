"""Building a script's agent round saved weights."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from dqn_vec_runtime.agents.weights import load_weights, misfit, network_settings, read_weights
from dqn_vec_runtime.errors import UserError
from dqn_vec_runtime.interface import Agent, AnyScript, Make, Settings


def load_agent(script: AnyScript, args: Settings, make: Make) -> Agent:
    """The agent that --evaluate names, with its network in `eval()` mode."""
    weights = read_weights(Path(str(args.evaluate)))
    guesses = {name: value for name, value in network_settings(weights).items() if hasattr(args, name)}
    for settings in (args, replace(args, **guesses)):
        one_env = replace(settings, num_envs=1, vector_env="sync")
        with closing(script.make_envs(one_env, None, "scoring", make)) as envs:
            agent = script.make_agent(settings, envs)
        if not (problem := misfit(agent.q_network, weights)):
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
