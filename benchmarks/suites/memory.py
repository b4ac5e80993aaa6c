"""The recurrent recipe beside plain DQN and a frame stack; pip install popgym."""

from benchmarks.measure.memory_tasks import AGENTS, TASKS, flags_of
from benchmarks.suite import Command, Part, Sweep

TAKES = "15 minutes"
PARTS: list[Part] = [
    Sweep(f"{task}/{agent}", "memory", range(1, 6), flags_of(task, agent), script=script)
    for agent, script in AGENTS.items()
    for task in TASKS
]
PARTS.append(Command("speed", "python -m benchmarks.measure.memory_tasks --results $RESULTS"))
