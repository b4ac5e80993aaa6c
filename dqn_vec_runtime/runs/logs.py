"""TensorBoard and Weights & Biases."""

import io
import json
import textwrap
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import SummaryWriter

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.interface import Json

BURST_SECONDS = 1
EVENT_FILES = "events.out.tfevents.*"


class Scalars(NamedTuple):
    step: int
    time: float
    values: dict[str, float]

    def as_event(self) -> Event:
        event = Event(step=int(self.step), wall_time=self.time)
        for tag, value in self.values.items():
            event.summary.value.add(tag=tag, simple_value=value)
        return event


class EventFile:
    """Carries on a file that TensorBoard's event writer has begun. That writer hands each event to a thread, which
    competes with training for the interpreter, and opens the file anew each time."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()  # an env may change the working folder

    def append(self, events: Iterable[Event]) -> None:
        contents = io.BytesIO()
        records = RecordWriter(contents)
        for event in events:
            records.write(event.SerializeToString())
        with self.path.open("ab") as file:
            file.write(contents.getvalue())

    def add_event(self, event: Event) -> None:
        self.append([event])

    def get_logdir(self) -> str:
        return str(self.path.parent)

    def flush(self) -> None:
        """Nothing is held back."""

    def close(self) -> None:
        """The file is open only while it is written."""


class BurstWriter(SummaryWriter):
    """Writes a step's scalars as one event, and events in bursts. A short episode's log costs as much as its steps."""

    def __init__(self, run_dir: Path, step: int) -> None:
        self.unwritten: list[Scalars] = []
        now = time.time()
        if any(run_dir.glob(f"*tfevents.{int(now)}.*")):
            time.sleep(1 - now % 1)  # TensorBoard orders the files by the second in their names
        earlier = set(run_dir.glob(EVENT_FILES))
        # purge_step hides what a killed run logged after its last checkpoint.
        super().__init__(run_dir, purge_step=step + 1 if step else 0)
        file_writer: Any = self.file_writer
        file_writer.close()
        [path] = set(run_dir.glob(EVENT_FILES)) - earlier
        self.file = EventFile(path)
        file_writer.event_writer = self.file

    def add_scalar(self, tag: str, scalar_value: Any, global_step: Any = None, *more: Any, **options: Any) -> None:
        if more or options or global_step is None:
            return super().add_scalar(tag, scalar_value, global_step, *more, **options)
        if not self.unwritten or self.unwritten[-1].step != global_step or tag in self.unwritten[-1].values:
            self.unwritten.append(Scalars(global_step, time.time(), {}))
        value = scalar_value.item() if hasattr(scalar_value, "item") else scalar_value
        self.unwritten[-1].values[tag] = float(value)

    def flush_if_due(self) -> None:
        if self.unwritten and time.time() > self.unwritten[0].time + BURST_SECONDS:
            self.flush()

    def flush(self) -> None:
        burst, self.unwritten = self.unwritten, []
        if burst:
            self.file.append(scalars.as_event() for scalars in burst)
        super().flush()  # `add_scalars` opens writers of its own

    def close(self) -> None:
        self.flush()
        super().close()

    def add_settings(self, settings: Json) -> None:
        code_block = textwrap.indent(json.dumps(settings, indent=2), "    ")  # which stays text
        self.add_text("hyperparameters", code_block, 0)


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
