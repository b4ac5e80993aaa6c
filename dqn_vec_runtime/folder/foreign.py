"""Other programs' files, which people give in place of ours. They are only looked at, so as to name them."""

import zipfile
from contextlib import suppress
from pathlib import Path

from dqn_vec_runtime.base.errors import UserError

ZOO_MARKS = (b"n_timesteps", b"!!python/object/apply:collections.OrderedDict")
MODEL_WANTED = "give the model's .zip"


def first_bytes(path: Path, count: int) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(count)
    return b""


def names_in_zip(path: Path) -> list[str]:
    """Empty for anything but a whole zip."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.namelist()
    return []


def is_sb3_model(path: Path) -> bool:
    """A zip that Stable-Baselines3 saved, or the folder that it was unpacked into."""
    if path.is_dir():
        return (path / "policy.pth").is_file() and (path / "data").is_file()
    return path.is_file() and {"policy.pth", "data"} <= {Path(name).name for name in names_in_zip(path)}


def is_vec_normalize(path: Path) -> bool:
    """A pickle begins with the name of its class."""
    return path.is_file() and b"vec_env.vec_normalize" in first_bytes(path, 100)


def kind_of_yaml(path: Path) -> str | None:
    if path.suffix.lower() not in (".yml", ".yaml"):
        return None
    is_zoos = any(mark in first_bytes(path, 2**16) for mark in ZOO_MARKS)
    return "an RL Zoo YAML file" if is_zoos else "a YAML file"


def refuse_as_model(path: Path) -> None:
    """If a file that holds no weights is of a kind that we know."""
    if kind := kind_of_yaml(path):
        raise UserError(f"{path} is {kind}, which holds settings and no weights; {MODEL_WANTED}")
    if is_vec_normalize(path):
        raise UserError(f"{path} holds SB3's VecNormalize statistics, which are pickled and not supported")
    if "parameter_list" in names_in_zip(path):
        raise UserError(f"{path} is a TensorFlow model of Stable-Baselines 2; only Stable-Baselines3's DQN is read")


def refuse_as_settings(path: Path) -> None:
    """If a file that is no JSON is of a kind that we know."""
    if kind := kind_of_yaml(path):
        way = 'write them with the names that --help lists, as in {"total_timesteps": 50000, "gamma": 0.99}'
        raise UserError(f"{path} is {kind}, and settings are read only from JSON; {way}")
    if is_sb3_model(path):
        raise UserError(f"{path} is an SB3 model, and no file of settings; give it to --evaluate or --init-from")
