"""What --portable asks of a run's other settings, once those are complete."""

import itertools
import os
from dataclasses import replace
from pathlib import Path

from dqn_vec_runtime.base.interface import AnyArgs, Caller, Settings
from dqn_vec_runtime.folder.stored import settings_of_run
from dqn_vec_runtime.folder.tensors import list_checkpoints
from dqn_vec_runtime.portable.pinning import NotPortable, check_possible
from dqn_vec_runtime.portable.processes import pin_or_restart

CALLS = itertools.count()  # after the first, a program may have done work that a restart would do again


def check_resumable(args: Settings) -> None:
    run_dir = Path(str(args.resume))
    if list_checkpoints(run_dir) and not settings_of_run(run_dir).get("portable"):
        raise NotPortable(f"the run in {run_dir} has already trained without it", "drop it, or start a new run")


def settled(args: AnyArgs) -> AnyArgs:
    """With one thread. A command line may start again here, if it is too late for its process to be pinned."""
    is_first = next(CALLS) == 0
    if not args.portable:
        return args
    if not args.evaluate:  # there, `pinned_for_scoring` decides
        check_possible(args)
    if args.resume:
        check_resumable(args)
    if args.torch_threads > 1 and "torch_threads" in args.chosen:
        if args.evaluate and "portable" not in args.chosen:
            return replace(args, portable=False)
        raise NotPortable(f"--torch-threads {args.torch_threads} would split its sums another way", "drop that flag")
    reads_a_pipe = bool(args.config) and os.path.exists(str(args.config)) and not os.path.isfile(str(args.config))
    if is_first and args.caller is Caller.OWN_COMMAND_LINE and not reads_a_pipe:
        pin_or_restart()
    return args if args.torch_threads == 1 else replace(args, torch_threads=1)
