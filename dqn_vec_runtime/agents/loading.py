"""Building a script's agent round saved weights."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from dqn_vec_runtime.agents.fingerprint import check_same_network, fingerprint
from dqn_vec_runtime.base.errors import UserError, tell
from dqn_vec_runtime.base.interface import Agent, AnyScript, Envs, Make, Settings
from dqn_vec_runtime.envs.layout import are_numbered, columns_by_part, layout_of
from dqn_vec_runtime.envs.loading.no_env import NO_ENV, columns_of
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
    is_matched_by_name = columns_of(weights) and not are_numbered(columns_of(weights)) and env_id != NO_ENV
    ignored = "observations" if script.stack_frames or is_matched_by_name else ""  # frames are resized
    check_spaces(folder_of(weights), envs.vector.metadata.get("own_spaces"), env_id, only_order, ignored)


def with_inputs_by_name(path: Path, weights: Weights, envs: Envs, env_id: str) -> Weights:
    """A network that learned from a table's columns, with its inputs in the order of this env's parts."""
    columns = columns_of(path)
    spaces = envs.vector.metadata.get("own_spaces")
    if not columns or not spaces or env_id == NO_ENV:
        return weights
    layout = layout_of(spaces["observations"])
    parts = columns_by_part(columns, layout, f"the log of {path}")
    for (name, (_, flat_width)), part in zip(layout.items(), parts, strict=True):
        if len(part) != flat_width:
            raise UserError(f"{path} learned {name} as a plain number, and the env's is discrete; learn with --env-id")
    places = {column: place for place, column in enumerate(columns)}
    order = [places[column] for part in parts for column in part]
    if order == sorted(order):
        return weights
    if "network.0.weight" not in weights or any(name.startswith(("encoders.", "own.")) for name in weights):
        raise UserError(f"{path} takes the inputs {columns}, and the env gives {list(layout)}; learn with --env-id")
    inputs = [
        name for name in weights if name.removeprefix("rainbow.") in ("network.0.weight", "norm.mean", "norm.var")
    ]
    return weights | {name: weights[name][:, order] for name in inputs}


def check_stacks_alike(path: Path, wrappers: Sequence[str]) -> None:
    """A model whose stack was flattened probably had SB3's VecFrameStack, which begins an episode with zeros and
    joins frames along their last axis. Gymnasium's wrapper does the same only for a vector, and when told to."""
    model = sb3.read_model(path)
    if len(sb3.shape_of(model.observations)) == 2 and not any("Flatten" in text for text in wrappers):
        return  # it was trained on Gymnasium's stack, as its shape shows
    stack = next(text for text in wrappers if "FrameStackObservation" in text)
    if "padding_type" not in stack:
        cause = "may have been trained under VecFrameStack, which pads with zeros where FrameStackObservation repeats"
        way = "say which with FrameStackObservation(N, padding_type='zero'), or padding_type='reset' for Gymnasium's"
        raise UserError(f"{path} {cause}; {way}")


def from_sb3(path: Path, envs: Envs, args: Settings) -> Weights:
    env_id = args.env_id
    if any("FrameStackObservation" in text for text in args.wrappers):
        check_stacks_alike(path, args.wrappers)
    weights = sb3.weights_for(sb3.read_model(path), envs.vector.metadata["own_spaces"], env_id)
    caution = "it is given no VecNormalize or other wrapper but --wrappers"
    tell(f"note: {path} is an SB3 DQN, which records no env; on {env_id}, {caution}")
    return weights


def load_agent(script: AnyScript, args: Settings, make: Make) -> Agent:
    """The agent that --evaluate names, with its network in `eval()` mode."""
    path = Path(str(args.evaluate))
    weights = read_weights(path)
    guesses = {name: value for name, value in network_settings(weights).items() if hasattr(args, name)}
    unpadded = {"pad_edges": False} if hasattr(args, "pad_edges") else {}  # as an earlier release's bare model is
    for changes in ({}, guesses, unpadded, guesses | unpadded)[: 4 if unpadded else 2]:
        settings = replace(args, **changes) if changes else args
        one_env = in_this_process(replace(settings, num_envs=1))
        with closing(script.make_envs(one_env, None, "scoring", make)) as envs:
            agent = script.make_agent(settings, envs)
        if problem := misfit(agent.q_network, weights):
            continue
        if is_sb3_model(path):
            weights = from_sb3(path, envs, args)
        else:
            check_same_spaces(script, path, envs, args.env_id, only_order=False)
            spaces = envs.vector.metadata.get("own_spaces")
            check_same_network(folder_of(path), fingerprint(script, agent, envs), spaces)
            weights = with_inputs_by_name(path, weights, envs, args.env_id)
        keep_contiguous_on_mps(agent)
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
        weights = from_sb3(Path(path), envs, agent.args)
    else:
        weights = with_inputs_by_name(Path(path), weights, envs, agent.args.env_id)
    for network in (agent.q_network, agent.target_network):
        load_weights(network, weights)


def keep_contiguous_on_mps(agent: Agent) -> None:
    """Its convolutions have been known to ignore the strides of weights that are stored channels last."""
    if agent.device.type == "mps":
        for param in [*agent.params, *agent.q_network.parameters(), *agent.target_network.parameters()]:
            param.data = param.data.contiguous()
