"""Building a script's agent round saved weights."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from dqn_vec_runtime.agents.fingerprint import check_same_network, fingerprint
from dqn_vec_runtime.base.errors import UserError, tell
from dqn_vec_runtime.base.interface import Agent, AnyScript, Envs, Make, Settings
from dqn_vec_runtime.folder import sb3
from dqn_vec_runtime.folder.foreign import is_sb3_model
from dqn_vec_runtime.folder.record import check_spaces
from dqn_vec_runtime.folder.stored import folder_of
from dqn_vec_runtime.folder.weights import Weights, load_weights, misfit, network_settings, read_weights
from dqn_vec_runtime.settings.values import in_this_process

SB3_WAY = "an SB3 model records no env, so give its --env-id and any --wrappers, and no flag that changes the network"


def check_same_spaces(script: AnyScript, weights: str | Path, envs: Envs, env_id: str, only_order: bool) -> None:
    if is_sb3_model(Path(weights)):  # it has no record, and `from_sb3` checks its spaces
        return
    ignored = "observations" if script.stack_frames else ""  # frames are resized
    check_spaces(folder_of(weights), envs.vector.metadata.get("own_spaces"), env_id, only_order, ignored)


def from_sb3(path: Path, envs: Envs, env_id: str) -> Weights:
    weights = sb3.weights_for(sb3.read_model(path), envs.vector.metadata["own_spaces"], env_id)
    caution = "it is given no VecNormalize or other wrapper but --wrappers"
    tell(f"note: {path} is an SB3 DQN, which records no env; on {env_id}, {caution}")
    return weights


def load_agent(script: AnyScript, args: Settings, make: Make) -> Agent:
    """The agent that --evaluate names, with its network in `eval()` mode."""
    path = Path(str(args.evaluate))
    weights = read_weights(path)
    guesses = {name: value for name, value in network_settings(weights).items() if hasattr(args, name)}
    for settings in (args, replace(args, **guesses)):
        one_env = in_this_process(replace(settings, num_envs=1))
        with closing(script.make_envs(one_env, None, "scoring", make)) as envs:
            agent = script.make_agent(settings, envs)
        if problem := misfit(agent.q_network, weights):
            continue
        if is_sb3_model(path):
            weights = from_sb3(path, envs, args.env_id)
        else:
            check_same_spaces(script, path, envs, args.env_id, only_order=False)
            spaces = envs.vector.metadata.get("own_spaces")
            check_same_network(folder_of(path), fingerprint(script, agent, envs), spaces)
        load_weights(agent.q_network, weights)
        agent.q_network.eval()
        return agent
    way = SB3_WAY if is_sb3_model(path) else "name the env, and use the program, that it was trained with"
    raise UserError(f"{args.evaluate} does not fit --env-id {args.env_id}: {problem}; {way}")


def start_from(path: str, agent: Agent, envs: Envs) -> None:
    """--init-from."""
    weights = read_weights(Path(path))
    is_sb3s = is_sb3_model(Path(path))
    if problem := misfit(agent.q_network, weights):
        raise UserError(f"--init-from {path} does not fit: {problem}" + (f"; {SB3_WAY}" if is_sb3s else ""))
    if is_sb3s:
        weights = from_sb3(Path(path), envs, agent.args.env_id)
    for network in (agent.q_network, agent.target_network):
        load_weights(network, weights)
