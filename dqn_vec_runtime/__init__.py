"""What makes a run of dqn_vec.py or dqn_vec_atari.py robust. docs/map.md says what each folder does.

It imports no script. A script hands over a `Script`, and gets a `Support` in return.
"""

from dqn_vec_runtime.interface import Script, Seam
from dqn_vec_runtime.support import Support

__all__ = ["Script", "Seam", "Support"]
