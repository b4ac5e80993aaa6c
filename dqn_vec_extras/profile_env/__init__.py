"""How fast an env steps, and in how much memory, at each env count and back end."""

from dqn_vec_extras.profile_env.command import Options, main, profile, read_rows
from dqn_vec_extras.profile_env.findings import table

__all__ = ["Options", "main", "profile", "read_rows", "table"]
