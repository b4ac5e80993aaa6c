"""What makes a run of dqn_vec.py or dqn_vec_atari.py robust. docs/reference/map.md says what each folder does.

It imports no script. A program hands over a `Script`, and gets a `Support` in return. The names here are those that
a script or a recipe needs. `public` has those for the tools, and all other modules may change in any release.
"""

from dqn_vec_runtime.agents.policy import Policy
from dqn_vec_runtime.base.errors import IdleSetting, UserError, briefly, flag, plain_errors, say, tell
from dqn_vec_runtime.base.interface import (
    BATCHED,
    AnyScript,
    Frames,
    Json,
    OnEvaluation,
    Reading,
    Script,
    Seam,
    Settings,
)
from dqn_vec_runtime.settings.flags import AtariFlags, Flags
from dqn_vec_runtime.settings.idle import refuse_idle
from dqn_vec_runtime.settings.rules import Idle, Range, Role, Rule, needs
from dqn_vec_runtime.support import Support

__all__ = [
    "AnyScript",
    "AtariFlags",
    "BATCHED",
    "Flags",
    "Frames",
    "Idle",
    "IdleSetting",
    "Json",
    "OnEvaluation",
    "Policy",
    "Range",
    "Reading",
    "Role",
    "Rule",
    "Script",
    "Seam",
    "Settings",
    "Support",
    "UserError",
    "briefly",
    "flag",
    "needs",
    "plain_errors",
    "refuse_idle",
    "say",
    "tell",
]
