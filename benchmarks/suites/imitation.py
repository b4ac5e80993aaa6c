"""GAIL, its controls, behaviour cloning, and two styles."""

from benchmarks.suite import Command, Part, Sweep

TAKES = "20 minutes"
ENVS = {"cartpole": "CartPole-v1", "acrobot": "Acrobot-v1"}
STYLES = "python -m benchmarks.measure.imitation_styles"


def record(task: str) -> Command:
    """Its teacher's 10 demonstrations, unless they are all there."""
    folder = f"$SUITE/demos/{task}"
    anew = f"rm -rf {folder} && python -m dqn_vec_extras.demos $SUITE/teachers/{task}/* --output {folder}"
    return Command(f"demos/{task}", f"[ -e {folder}/episode_1000_000009.npz ] || ({anew})", needs=[f"teachers/{task}"])


def imitate(name: str, flags: str, demos: str) -> Sweep:
    shared = f"--exp-name {name.rpartition('/')[2]} --eval-frequency 0 --eval-episodes 100"
    return Sweep(name, "imitation", range(1, 6), f"{shared} {flags}", script="gail", needs=[f"demos/{demos}"])


PARTS: list[Part] = [Command("demos/scripted", f"{STYLES} script $SUITE/demos")]
for task, env_id in ENVS.items():
    taught = f"--env-id {env_id} --demos $SUITE/demos/{task}"
    PARTS += [
        Sweep(f"teachers/{task}", None, [100], f"--config benchmarks/settings/{task}.json"),
        record(task),
        imitate(f"{task}/gail", taught, task),
        imitate(f"{task}/cloning", f"{taught} --method cloning --total-timesteps 2e4", task),
        imitate(f"{task}/control", f"{taught}-constant", "scripted"),
    ]
SCORE = f"{STYLES} score $SUITE/demos $SUITE/styles/* --save $RESULTS/demonstrations.json"
PARTS += [
    imitate("styles", "--demos $SUITE/demos/cartpole-styles --codes 2", "scripted"),
    Command("scores", SCORE, needs=["demos", "styles"]),
]
