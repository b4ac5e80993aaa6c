"""Tables and figures, with intervals over seeds, from run folders."""

from dqn_vec_extras.report.command import Options, main, report

__all__ = ["Options", "main", "report"]
