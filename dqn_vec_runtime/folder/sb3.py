"""A Stable-Baselines3 DQN with an MLP policy, as weights for the network of dqn_vec.py.

Its `data` is JSON in which each object is a pickle, with its attributes beside it as text. Only that text is read.
"""

import io
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dqn_vec_runtime.base.errors import DamagedFile, UserError, briefly
from dqn_vec_runtime.base.files import MAX_JSON_BYTES, parse_json
from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.folder.foreign import is_vec_normalize, names_in_zip

ONLINE = "q_net."  # before the names of the online network's weights
DENSE = "q_net.q_net."
MARKS = (DENSE, "mlp_extractor.", "actor.mu.", "quantile_net.")  # of the names in any algorithm's policy.pth
SUPPORTED = "only a DQN with an MLP policy and ReLU is supported"
ALGORITHMS = {  # by the module of the policy's class
    "stable_baselines3.common.policies": "a PPO, A2C or TRPO",
    "stable_baselines3.sac.policies": "a SAC",
    "stable_baselines3.td3.policies": "a TD3 or DDPG",
    "sb3_contrib.common.maskable.policies": "a MaskablePPO",
    "sb3_contrib.common.recurrent.policies": "a RecurrentPPO",
    "sb3_contrib.qrdqn.policies": "a QR-DQN",
    "sbx.dqn.policies": "an SBX (JAX)",
}


class Model(NamedTuple):
    path: Path
    weights: dict[str, Tensor]  # under our names
    observations: Json  # the attributes of its space
    scales_images: bool


def read_member(path: Path, name: str, most: int = -1) -> bytes:
    if path.is_dir():
        with open(path / name, "rb") as file:
            return file.read(most)
    # One that was unpacked and zipped again has its files in a folder.
    member = next(member for member in names_in_zip(path) if Path(member).name == name)
    with zipfile.ZipFile(path) as archive, archive.open(member) as packed:
        return packed.read(most)


def read_model(path: Path) -> Model:
    try:
        data = parse_json(read_member(path, "data", MAX_JSON_BYTES + 1))
        options = dict(data["policy_kwargs"])
        check_policy(path, str(data["policy_class"].get("__module__")), options)
        saved = torch.load(io.BytesIO(read_member(path, "policy.pth")), map_location="cpu", weights_only=True)
        weights = dense_weights(path, saved)
        observations = dict(data["observation_space"])
    except UserError:
        raise
    except Exception as error:  # damage shows as almost any kind
        cause = f"is damaged, or whose policy.pth holds more than tensors ({type(error).__name__})"
        raise DamagedFile(f"{path} is an SB3 model that {cause}") from None
    check_not_normalized(path)
    return Model(path, weights, observations, bool(options.get("normalize_images", True)))


def class_name(text: Any) -> str:
    """The last part of what `str` makes of a class."""
    found = re.fullmatch(r"<class '(?:.*\.)?(\w+)'>", str(text))
    return found[1] if found else briefly(text)


def check_policy(path: Path, module: str, options: Json) -> None:
    if module in ALGORITHMS:
        raise UserError(f"{path} is {ALGORITHMS[module]} model in SB3's format; {SUPPORTED}")
    if module != "stable_baselines3.dqn.policies":
        raise UserError(f"{path} is an SB3 model with a policy from the module {briefly(module)}; {SUPPORTED}")
    activation = options.get("activation_fn")
    if activation and activation != str(torch.nn.ReLU):
        raise UserError(f"{path} is an SB3 DQN with the activation {class_name(activation)}; {SUPPORTED}")
    extractor = options.get("features_extractor_class")
    if extractor and "'stable_baselines3.common.torch_layers." not in extractor:
        raise UserError(f"{path} is an SB3 DQN with the features extractor {class_name(extractor)}; {SUPPORTED}")


def dense_weights(path: Path, saved: dict[str, Tensor]) -> dict[str, Tensor]:
    """SB3 numbers its layers as we do: a linear one, a ReLU, a linear one, and so on."""
    online = {name: value for name, value in saved.items() if name.startswith(ONLINE)}
    if any(".cnn." in name for name in online):
        raise UserError(f"{path} is an SB3 DQN with a CNN policy; {SUPPORTED}")
    dense = [f"{DENSE}{2 * layer}.{part}" for layer in range(len(online) // 2) for part in ("weight", "bias")]
    if not dense or set(online) != set(dense):
        raise UserError(f"{path} is an SB3 model whose Q-network is no plain stack of linear layers; {SUPPORTED}")
    return {"network." + name.removeprefix(DENSE): online[name].float() for name in dense}


def check_not_normalized(path: Path) -> None:
    """The model does not say whether VecNormalize was used, so we look where its statistics are usually saved."""
    folder = path.resolve().parent
    zoo_folder = folder / re.sub(r"_\d+$", "", folder.name)  # the RL Zoo's is ENV_1/ENV
    for place in (folder, zoo_folder, folder / path.stem, folder.parent):  # EvalCallback's is in a folder of its own
        for statistics in filter(is_vec_normalize, place.glob("*.pkl")):
            cause = f"has SB3's VecNormalize statistics near it, in {statistics}, and those are not supported"
            raise UserError(f"{path} {cause}; if its observations were not normalized, move it to another folder")


def settings_for(model: Model) -> Json:
    """Those under which our script plays as SB3 does."""
    widths = [len(value) for name, value in model.weights.items() if name.endswith(".bias")]
    return {"hidden_sizes": widths[:-1], "action_masks": False}


def numbers_in(value: Any) -> list[int]:
    """The whole numbers in a list, or in what `str` makes of an array."""
    return [int(digits) for digits in re.findall(r"-?\d+", str(value))]


def shape_of(space: Json) -> tuple[int, ...]:
    return tuple(numbers_in(space.get("_shape", space.get("shape"))))  # the second is Gym's name for it


def is_image(space: Json) -> bool:
    """By SB3's rule."""
    bounds = (set(numbers_in(space.get("low"))), set(numbers_in(space.get("high"))))
    return len(shape_of(space)) == 3 and space.get("dtype") == "uint8" and bounds == ({0}, {255})


def describe(space: Json) -> str:
    """As `describe_space` would, if SB3 took heed of a space's start."""
    if "nvec" in space:
        sizes = numbers_in(space["nvec"])
        return f"MultiDiscrete({sizes}, start={[0] * len(sizes)})"
    if class_name(space.get(":type:")) == "Discrete":
        return f"Discrete({space.get('n')}, start=0)"
    return f"array of shape {shape_of(space)}"


def weights_for(model: Model, spaces: Json, env_id: str) -> dict[str, Tensor]:
    """Weights that give SB3's values for the observations as our script flattens them. `spaces` describes the env's."""
    own = spaces["observations"]
    starts = re.findall(r"start=(.*)\)", "\n".join([*own, *spaces["actions"]]))
    if any(numbers_in(starts)):
        raise UserError(f"{model.path} is an SB3 DQN, which counts from 0, and a space of --env-id {env_id} does not")
    if "spaces" in model.observations:  # a Dict, whose parts both programs put end to end
        then = re.findall(r"'([^']*)'[:,] [A-Z]", str(model.observations["spaces"]))
        now = [part.rpartition(": ")[0] for part in own]
    else:
        then, now = [describe(model.observations)], own

    first = model.weights["network.0.weight"]
    if is_image(model.observations):
        channels, height, width = shape_of(model.observations)
        if then != now and now == [f"array of shape {(height, width, channels)}"]:  # SB3 has put the channels first
            first = first.unflatten(1, (channels, height, width)).permute(0, 2, 3, 1).flatten(1)
            then = now
        if model.scales_images:
            first = first / 255
    if then != now:
        cause = f"is an SB3 DQN for the observations {then}, and --env-id {env_id} has {now}"
        raise UserError(f"{model.path} {cause}; it records no env, so give its --env-id and any --wrappers")
    return model.weights | {"network.0.weight": first}
