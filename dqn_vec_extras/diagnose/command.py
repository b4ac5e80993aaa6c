"""The command: its options, and the verdict that it prints."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

import tyro

from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._common.text import printable
from dqn_vec_extras.diagnose.evidence import Evidence, Logs
from dqn_vec_extras.diagnose.findings import Finding, examine
from dqn_vec_extras.diagnose.gif import write_short_gif
from dqn_vec_extras.diagnose.page import draw_page
from dqn_vec_extras.diagnose.preset import preset_finding
from dqn_vec_extras.diagnose.subject import Subject
from dqn_vec_runtime import Json, UserError, flag, plain_errors, say
from dqn_vec_runtime.public.envs import NO_ENV
from dqn_vec_runtime.public.settings import mask_text, parse_flags
from dqn_vec_runtime.public.system import configured_torch, file_name

MAX_EPISODES = 100_000


@dataclass
class Options:
    """Say what is most likely wrong with a run, finished or not, and which flag to try. The run is only read."""

    run: tyro.conf.Positional[Path]
    """a run folder"""
    output: Path = Path("diagnoses")
    """the folder for the page of plots and the GIF, which are named after the run"""
    gif: bool = False
    """also write a GIF of the agent"""
    episodes: int | None = None
    """that each player plays; unset, 10, or up to 200 where they are short"""
    max_steps: int = 5_000
    """after which an episode is cut off, unless the env or the run's --eval-max-steps does so sooner"""
    script: str | None = None
    """the path of your copy of a script, if that trained the run"""
    env_id: str | None = None
    """for an env file that has moved or changed, or a run that learned from a log and had no env"""
    env_kwargs: Json = field(default_factory=dict)
    """override the run's arguments of the env, such as values that it did not save"""
    wrappers: tuple[str, ...] = ()
    """in place of the run's, for wrappers whose files have moved or changed"""


def as_flags(changes: Json) -> list[str]:
    words = []
    for name, value in changes.items():
        words.append(flag(name))
        if value is not True:
            words.append(f"{value:.12g}" if isinstance(value, float) else str(value))
    return words


def fitted(finding: Finding, subject: Subject) -> Finding:
    """With only the changes that are new to the run, and that its program takes."""
    changes = {name: value for name, value in finding.changes.items() if getattr(subject.args, name, value) != value}
    if not subject.script.steps_envs:
        if "total_timesteps" in changes:
            changes["updates"] = changes.pop("total_timesteps")
        changes = {name: changes[name] for name in changes if name not in subject.program.module.settings.FOR_PLAYING}
    if subject.args.init_from and changes.keys() & {"layer_norm", "normalize_obs"}:  # its weights would not fit
        changes["init_from"] = None
    return finding._replace(changes=changes)


def describe_run(evidence: Logs) -> list[str]:
    subject = evidence.subject
    state = "finished at step" if subject.summary else "not finished, at step"
    title = f"{subject.folder}: {mask_text(subject.args.env_id)}, {state} {evidence.step:,}"
    if not isinstance(evidence, Evidence):
        return [title, "It has no env, so only its logged values are checked; --env-id names one to play in."]
    agent, random = evidence.agent, evidence.random
    if evidence.has_own_scores:
        summary = subject.summary
        score = f"{summary['eval_return']:.4g} in the {len(summary['eval_returns'])} episodes of its evaluation"
        return [title, f"Its last network gets {score}; a random player gets {evidence.random_return:.4g}."]
    baseline = f"a random player gets {random.mean:.4g} ± {random.error:.2g}"
    if not agent:
        return [title, f"It has saved no network yet, so this goes by its logs; {baseline}."]
    step = subject.network_step()
    network = "Its last network" if step in (None, evidence.step) else f"Its last saved network, of step {step:,},"
    env = " of the training env" if subject.has_evaluation_env else ""
    score = f"gets {agent.mean:.4g} ± {agent.error:.2g} in {len(agent.scores)} episodes{env}"
    return [title, f"{network} {score}; {baseline}."]


def describe_findings(findings: list[Finding]) -> list[str]:
    lines = []
    for number, (title, reason, changes, shorthand) in enumerate(findings, 1):
        advice = f" Try {shorthand or ' '.join(as_flags(changes))}" if changes else ""
        lines.append(f"{number}. {title}. {reason}{advice}")
    return lines or ["Nothing wrong was found."]


def next_command(subject: Subject, findings: list[Finding], options: Options) -> str | None:
    """It leaves out --env-kwargs, which may hold a secret. The script asks for those that the run did not save."""
    changes: Json = {}
    for finding in findings[:1] if findings and findings[0].shorthand else findings:  # a preset is tried as it is
        for name, value in finding.changes.items():
            changes.setdefault(name, value)  # where two disagree, the likelier wins
    words = ["python", *subject.command, "--config", str(subject.folder / "config.json")]
    if options.env_id:
        words += ["--env-id", options.env_id]
    if options.wrappers:
        words += ["--wrappers", *map(mask_text, options.wrappers)]
    return shlex.join(words + as_flags(changes)) if changes else None


def check_options(options: Options) -> None:
    at_least(1, options, "max_steps")
    if options.episodes is not None:
        at_least(2, options, "episodes")
        if options.episodes > MAX_EPISODES:
            raise UserError(f"--episodes {options.episodes} is out of range; use at most {MAX_EPISODES:,}")
    if options.output.resolve().is_relative_to(options.run.resolve()):
        raise UserError(f"--output {options.output} is in the run's folder, which is never changed; name one outside")
    if options.output.is_file():
        raise UserError(f"--output {options.output} is a file; name a folder")


def diagnose(options: Options) -> list[Finding]:
    """Print the verdict, write the pictures, and return the findings, the likeliest first."""
    typed = {name: getattr(options, name) for name in ("env_id", "env_kwargs", "wrappers") if getattr(options, name)}
    subject = Subject(options.run, options.script, typed)
    check_options(options)
    args = subject.args
    with configured_torch(args.seed, args.torch_threads, args.torch_deterministic):
        evidence = Logs(subject) if args.env_id == NO_ENV else Evidence(subject, options.episodes, options.max_steps)
        findings = [fitted(finding, subject) for finding in examine(evidence)]
        preset = preset_finding(evidence)
        if preset and any(finding.changes for finding in findings):
            findings.insert(0, preset)
        lines = describe_run(evidence) + describe_findings(findings)
        if preset and not findings:
            lines.append(f"It had the script's default settings, and {preset.shorthand} often does better.")
        verdict = list(map(printable, lines))
        say("\n".join(verdict))
        if command := next_command(subject, findings, options):
            say(f"To train again with that: {printable(command)}")

        name = file_name(options.run.resolve().name)
        draw_page(evidence, verdict, options.output / f"{name}.png")
        say(f"wrote {options.output / name}.png")
        if options.gif:
            if not (isinstance(evidence, Evidence) and evidence.policy):
                raise UserError("--gif needs an env and a saved network, and the run lacks one of them")
            write_short_gif(evidence.policy, options.output / f"{name}.gif")
            say(f"wrote {options.output / name}.gif")
    return findings


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        diagnose(parse_flags(Options, argv))
