"""For the tools: flags, stored settings, secrets, and the user's code that settings name."""

from dqn_vec_runtime.base.secrets import ENV_KWARGS, mask_text, mask_value, masked, published
from dqn_vec_runtime.base.user_code import (
    HOME,
    calls_in,
    code_of,
    import_source,
    is_library,
    named_files,
    raised_by_a_library,
    split_file,
    user_files,
    with_each_call,
)
from dqn_vec_runtime.folder.stored import read_settings
from dqn_vec_runtime.settings.configs import find_config
from dqn_vec_runtime.settings.parsing import parse_flags, typed_names
from dqn_vec_runtime.settings.public_text import FROM_A_GRID, public_text_of, text_in
from dqn_vec_runtime.settings.rules import INCIDENTAL, NOT_SAVED, SENDING, switches_of
from dqn_vec_runtime.settings.trust import Stored
from dqn_vec_runtime.settings.values import in_this_process, laid_over, settings_of
from dqn_vec_runtime.settings.wrapper_text import parse_wrapper

__all__ = [
    "ENV_KWARGS",
    "FROM_A_GRID",
    "HOME",
    "INCIDENTAL",
    "NOT_SAVED",
    "SENDING",
    "Stored",
    "calls_in",
    "code_of",
    "find_config",
    "import_source",
    "in_this_process",
    "is_library",
    "laid_over",
    "mask_text",
    "mask_value",
    "masked",
    "named_files",
    "parse_flags",
    "parse_wrapper",
    "public_text_of",
    "published",
    "raised_by_a_library",
    "read_settings",
    "settings_of",
    "split_file",
    "switches_of",
    "text_in",
    "typed_names",
    "user_files",
    "with_each_call",
]
