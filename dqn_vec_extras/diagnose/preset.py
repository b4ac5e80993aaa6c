"""The first thing to try for a run that had the script's defaults: the preset for any small env."""

from dqn_vec_extras._common.general import GENERAL, general_settings, suits_general
from dqn_vec_extras.diagnose.evidence import Evidence, Logs
from dqn_vec_extras.diagnose.findings import Finding


def preset_finding(evidence: Logs) -> Finding | None:
    args = evidence.args
    subject = evidence.subject
    if not (isinstance(evidence, Evidence) and suits_general(subject.program.name, args)):
        return None
    preset = general_settings()
    defaults = type(args)()
    if any(getattr(args, name) != getattr(defaults, name) for name in preset):
        return None
    reason = "They were chosen for 500,000 steps of CartPole. One preset suits most small envs, whatever their units."
    return Finding("The run had the script's default settings", reason, preset, f"--config {GENERAL}")
