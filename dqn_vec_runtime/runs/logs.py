"""TensorBoard and Weights & Biases."""

import json
import textwrap
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.interface import Json

BURST_SECONDS = 1


class Event(NamedTuple):
    step: int
    time: float
    values: dict[str, float]


class BurstWriter(SummaryWriter):
    """Writes a step's scalars as one event, and events in bursts. An event costs as much as a step of eight envs,
    and each time that the writer's thread wakes, it competes with training for the interpreter."""

    def __init__(self, run_dir: Path, step: int) -> None:
        self.unwritten: list[Event] = []
        now = time.time()
        if any(run_dir.glob(f"*tfevents.{int(now)}.*")):
            time.sleep(1 - now % 1)  # TensorBoard orders the files by the second in their names
        # purge_step hides what a killed run logged after its last checkpoint.
        super().__init__(run_dir, purge_step=step + 1 if step else 0, max_queue=1000)

    def add_scalar(self, tag: str, scalar_value: Any, global_step: Any = None, *more: Any, **options: Any) -> None:
        if more or options or global_step is None:
            return super().add_scalar(tag, scalar_value, global_step, *more, **options)
        if not self.unwritten or self.unwritten[-1].step != global_step or tag in self.unwritten[-1].values:
            self.unwritten.append(Event(global_step, time.time(), {}))
        value = scalar_value.item() if hasattr(scalar_value, "item") else scalar_value
        self.unwritten[-1].values[tag] = float(value)

    def flush_if_due(self) -> None:
        if self.unwritten and time.time() > self.unwritten[0].time + BURST_SECONDS:
            self.flush()

    def flush(self) -> None:
        events, self.unwritten = self.unwritten, []
        for event in events:
            summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in event.values.items()])
            self.file_writer.add_summary(summary, event.step, event.time)  # type: ignore[attr-defined]
        super().flush()

    def close(self) -> None:
        self.flush()
        super().close()

    def add_settings(self, settings: Json) -> None:
        code_block = textwrap.indent(json.dumps(settings, indent=2), "    ")  # which stays text
        self.add_text("hyperparameters", code_block, 0)


@contextmanager
def quiet_writer_thread() -> Iterator[None]:
    """If the disk fills, the writer raises the error again in this thread. Its own traceback adds nothing."""

    def hook(failure: threading.ExceptHookArgs) -> None:
        is_writers = type(failure.thread).__module__.startswith("tensorboard.")
        if not (is_writers and isinstance(failure.exc_value, OSError)):
            usual(failure)

    usual, threading.excepthook = threading.excepthook, hook
    try:
        yield
    finally:
        threading.excepthook = usual


@contextmanager
def tracked(project: str, entity: str | None, name: str, run_id: str, settings: Json) -> Iterator[None]:
    """--track. W&B mirrors the writers that are opened inside."""
    import wandb

    try:
        tracker = wandb.init(
            project=project,
            entity=entity,
            name=name,
            id=run_id,
            resume="allow",
            config=settings,
            sync_tensorboard=True,
            settings=wandb.Settings(x_disable_meta=True),  # which would send the command line, with any secret in it
        )
    except wandb.Error as error:
        raise UserError(f"--track: {error}") from None
    exit_code = 1
    try:
        yield
        exit_code = 0
    finally:
        tracker.finish(exit_code=exit_code)
