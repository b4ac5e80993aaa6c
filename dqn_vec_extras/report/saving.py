"""Where --save may write."""

from pathlib import Path

from dqn_vec_extras.report.records import read_results
from dqn_vec_runtime import UserError

RUN_FILES = ("config.json", "summary.json", "record.json", "job.json", "search.json")
REPORT_FILES = ("report", "table", "seeds", "curves", "aggregates", "improvements", "profiles", "iqm_curves", "scale",
                "main", "curves_by_time", "scores", "targets", "differences", "unranked")  # fmt: skip


def check_save_path(path: Path, output: Path) -> None:
    """It replaces a saved report, and nothing else."""
    advice = "name a new file, such as results.json"
    if path.is_dir() or output.resolve().is_relative_to(path.resolve()):
        raise UserError(f"--save {path} is a folder; {advice}")
    is_the_reports = path.parent.resolve() == output.resolve() and path.stem in REPORT_FILES and path.suffix != ".json"
    if is_the_reports or path.name.lower() in RUN_FILES:
        raise UserError(f"--save {path} has the name of a run's or a report's own file; {advice}")
    if path.exists() and not is_a_saved_report(path):
        raise UserError(f"--save {path} would overwrite a file that is not a saved report; {advice}")


def is_a_saved_report(path: Path) -> bool:
    try:
        return path.is_file() and bool(read_results(path))
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return False
