"""Say why a run does not learn: `python -m dqn_vec_extras.diagnose RUN`.

`subject` opens the run, `evidence` gathers its logs and a few episodes, and `findings` holds a rule for each fault.
"""

from dqn_vec_extras.diagnose.command import Options, diagnose, main

__all__ = ["Options", "diagnose", "main"]
