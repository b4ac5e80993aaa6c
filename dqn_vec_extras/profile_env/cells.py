"""What the profiler measures: an env, at one env count, on one back end."""

from dataclasses import asdict, dataclass
from typing import Any

from dqn_vec_extras._common.programs import load_script
from dqn_vec_runtime.public.envs import ale_settings
from dqn_vec_runtime.public.settings import public_text_of, published

Row = dict[str, Any]  # a Cell's fields, how it was timed, and the outcome


class Skipped(Exception):
    """This cell cannot be measured here, for the reason given."""


@dataclass(frozen=True)
class Cell:
    script: str
    env_id: str
    env_kwargs: dict[str, Any]
    backend: str
    num_envs: int
    ray_workers: int = 0

    @property
    def vector_env(self) -> str | None:
        """The --vector-env that trains on this back end, if there is one."""
        if self.backend == "native" and self.script == "dqn_vec_atari" and ale_settings(self.env_id):
            return "ale"
        return None if self.backend == "ray" else self.backend

    def row(self) -> Row:
        settings = asdict(self)
        return published(settings, public_text_of(settings))

    @property
    def has_hidden_text(self) -> bool:
        """Then its row could be that of another cell."""
        return self.row()["env_kwargs"] != self.env_kwargs

    def args(self) -> Any:
        return load_script(self.script).Args(
            env_id=self.env_id, env_kwargs=self.env_kwargs, num_envs=self.num_envs, vector_env=self.vector_env or "sync"
        )
