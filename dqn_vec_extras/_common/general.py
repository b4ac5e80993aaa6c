"""The preset for any small env, which `diagnose` advises and the tuner starts from."""

from typing import Any

from dqn_vec_runtime import Flags, Json
from dqn_vec_runtime.public.runs import RECIPES
from dqn_vec_runtime.public.settings import find_config, read_settings

GENERAL = "general"


def general_settings() -> Json:
    return read_settings(find_config(GENERAL))


def suits_general(program: str, args: Any) -> bool:
    """dqn_vec.py, a copy of it or `train`, with a new network. The other recipes have defaults of their own."""
    is_vector_script = isinstance(args, Flags) and program not in set(RECIPES) - {"train"} and not args.declared.frames
    return is_vector_script and not args.init_from and all(hasattr(args, name) for name in general_settings())
