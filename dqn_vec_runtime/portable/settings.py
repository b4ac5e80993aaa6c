"""What --portable asks of a run's other settings, once those are complete."""

import itertools
import os
from dataclasses import replace
from pathlib import Path

from dqn_vec_runtime.checkpoints.files import list_checkpoints
from dqn_vec_runtime.interface import AnyArgs, Settings
from dqn_vec_runtime.portable.pinning import check_possible, refusal
from dqn_vec_runtime.portable.processes import pin_or_restart
from dqn_vec_runtime.settings.flags import OWN_COMMAND_LINE
from dqn_vec_runtime.settings.stored import settings_of_run

CALLS = itertools.count()  # after the first, a program may have done work that a restart would do again


def check_resumable(args: Settings) -> None:
    run_dir = Path(str(args.resume))
    if list_checkpoints(run_dir) and not settings_of_run(run_dir).get("portable"):
        raise refusal(f"the run in {run_dir} has already trained without it", "drop it, or start a new run")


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
        raise refusal(f"--torch-threads {args.torch_threads} would split its sums another way", "drop that flag")
    reads_a_pipe = bool(args.config) and os.path.exists(str(args.config)) and not os.path.isfile(str(args.config))
    if is_first and OWN_COMMAND_LINE in args.chosen and not reads_a_pipe:
        pin_or_restart()
    return args if args.torch_threads == 1 else replace(args, torch_threads=1)
