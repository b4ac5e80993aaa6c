"""The command line. The exit code is 0 if all holds, 1 if not, and 2 if it could not be checked."""

import sys
from dataclasses import dataclass
from functools import partial

import tyro

from dqn_vec_extras._running.command_line import run_tool
from dqn_vec_extras.check.promises import MOST_STEPS, Promise, check_script
from dqn_vec_extras.check.rerun import check_run
from dqn_vec_extras.check.stored_run import StoredRun
from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.system import pin_or_restart


@dataclass
class Options:
    """Train a stored run again and compare, or test a copy of a script. Flags after `--` go to the script."""

    run: tyro.conf.Positional[str | None] = None
    """the folder of a run, which is only read"""
    until: int | None = None
    """with a run: compare only up to this step"""
    script: str | None = None
    """the file to test, or dqn_vec or dqn_vec_atari for an env of yours; with a run, the one to train it with"""
    only: tuple[Promise, ...] = ()
    """with --script alone: the promises to test; unset, all"""
    steps: int | None = None
    """with --script alone: the length of its short runs; unset, 2,000, or fewer if those are slow"""


def check_options(options: Options) -> None:
    if options.run is None and options.script is None:
        raise UserError("give the folder of a run to train again, or --script FILE to test")
    if "" in (options.run, options.script):
        raise UserError("the run or --script is empty, as from a shell variable that is not set; give a path")
    if options.run and (options.only or options.steps is not None):
        raise UserError("--only and --steps are for testing a script; to check a part of a run, use --until")
    if not options.run and options.until is not None:
        raise UserError("--until is for checking a run; to set the length of a script's tests, use --steps")
    if options.until is not None and options.until < 1:
        raise UserError(f"--until {options.until} is out of range; use at least 1")
    if options.steps is not None and not 1 <= options.steps <= MOST_STEPS:
        raise UserError(f"--steps {options.steps} is out of range; use from 1 to {MOST_STEPS:,}")


def check(options: Options, flags: list[str], may_restart: bool) -> bool:
    check_options(options)
    if not options.run:
        return check_script(str(options.script), flags, options.only, options.steps)
    stored = StoredRun(options.run)
    if may_restart and stored.stages[0].settings.get("portable") and "--no-portable" not in flags:
        pin_or_restart()
    return check_run(stored, options.script, flags, options.until)


def main(argv: list[str] | None = None) -> None:
    if not run_tool(partial(check, may_restart=argv is None), Options, argv):
        sys.exit(1)
