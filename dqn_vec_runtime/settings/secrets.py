"""Keeping keys and passwords out of all that is logged or sent."""

import re
from typing import Any

from dqn_vec_runtime.checkpoints.states import leaves
from dqn_vec_runtime.interface import Json

HIDDEN = "<not saved: hidden>"
WORDS = r"key|apikey|token|secret|passw(?:or)?d|pass|passphrase|pwd|pin|credentials?|auth|authorization|cookie|dsn"
NAME = re.compile(rf"(?:^|[\W_])(?:{WORDS})(?:$|[\W_])|passw|secret", re.IGNORECASE)
NUMBER_NAME = re.compile(r"passw|secret|(?:^|_)pin$", re.IGNORECASE)
IN_URL = re.compile(r"(?<=://)[^/\s@]+(?=@)")
ASSIGNED = re.compile(r"""([\w-]+)(["']?\s*[=:]\s*)("[^"]*"|'[^']*'|[^\s&,;()}"'/{\[]+)""")


def is_secret(name: object) -> bool:
    return bool(NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name))))  # apiKey as api_Key


def mask_text(text: str) -> str:
    """A URL, a connection string or a wrapper's arguments."""

    def hide(match: re.Match) -> str:
        is_source = ":" in match[2] and match[3][0] not in "'\""  # as in module:Name
        return f"{match[1]}{match[2]}{HIDDEN}" if is_secret(match[1]) and not is_source else match[0]

    return ASSIGNED.sub(hide, IN_URL.sub(HIDDEN, text))


def mask_value(value: Any, name: object = "", under_secret: bool = False) -> Any:
    under_secret = under_secret or is_secret(name)
    if isinstance(value, dict):
        return {key: mask_value(part, key, under_secret) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [mask_value(part, name, under_secret) for part in value]
    if isinstance(value, str):
        return HIDDEN if under_secret and value else mask_text(value)
    return HIDDEN if type(value) is int and NUMBER_NAME.search(str(name)) else value


def masked(settings: Json) -> Json:
    """Secrets are known by their names, such as `api_key` or `password`, and by their place in a URL."""
    return {name: mask_value(value, name) for name, value in settings.items()}


def secrets_in(settings: Json) -> list[str]:
    shown = dict(leaves(masked(settings)))
    return [str(value) for path, value in leaves(settings) if shown[path] != value]
