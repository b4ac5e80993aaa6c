"""Whether a script still turns an observation into the same values.

An edit to the network or to `encode` may leave the weights' shapes as they were. Comparing the code would not do, since
every release changes it, so made-up weights are shown a made-up observation.
"""

import copy
import math
from pathlib import Path

import numpy as np
import torch
from torch import nn

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.interface import Agent, AnyScript, Envs, Json
from dqn_vec_runtime.base.seeds import seeded_globals
from dqn_vec_runtime.folder.record import read_record, sources_of

MOST_VALUES = 16
TOLERANCE = 1e-3  # of the largest value


def with_made_up_weights(network: nn.Module) -> nn.Module:
    network = copy.deepcopy(network).cpu().eval()
    rng = np.random.RandomState(0)  # whose numbers numpy will never change
    with torch.no_grad():
        for _, param in sorted(network.named_parameters(), key=lambda named: named[0]):
            inputs = math.prod(param.shape[1:])
            param.copy_(torch.from_numpy(np.asarray(rng.uniform(-2, 2, param.shape) / math.sqrt(inputs))))
        for buffer in network.buffers():
            buffer.fill_(1)
    return network


def fingerprint(script: AnyScript, agent: Agent, envs: Envs) -> Json | None:
    """None where there is nothing to go by, as for a recipe's own envs or a network that draws random numbers."""
    obs = envs.vector.metadata.get("example_obs")
    if obs is None or envs.make is not script.make_env or getattr(agent.args, "precision", "fp32") != "fp32":
        return None
    obs = script.stack_frames(None, obs[None], np.ones(1, bool)) if script.stack_frames else obs[None]
    values = []
    try:
        network = with_made_up_weights(agent.q_network)
        for seed in (0, 1):
            with seeded_globals(seed), torch.no_grad():
                values.append(network(torch.from_numpy(obs))[0, :MOST_VALUES].tolist())
    except Exception:  # such as a network that takes more than an observation
        return None
    if values[0] != values[1] or not np.isfinite(values).all():
        return None
    return {"layers": sorted(agent.q_network.state_dict()), "values": values[0]}


def check_same_network(run_dir: Path, now: Json | None, spaces: Json | None) -> None:
    record = read_record(run_dir)
    then = record.get("network")
    if not (then and now and then["layers"] == now["layers"] and record.get("spaces") == spaces):
        return
    if not np.allclose(then["values"], now["values"], rtol=0, atol=TOLERANCE * np.abs(then["values"]).max()):
        copies = "".join(f", of which {source.copy} is a copy" for source in sources_of(run_dir, "script")[:1])
        cause = "was trained with another network or encoding than this script has"
        raise UserError(f"the run in {run_dir} {cause}; use the script that trained it{copies}")
