"""CQL, plain DQN and behaviour cloning on two logs, the time that a log takes to load, and the shop's example."""

from benchmarks.suite import Command, Part, Sweep

TAKES = "10 minutes"
SHARED = "--eval-episodes 20 --num-envs 20 --learning-rate 3e-3"
VALUES = "--reward-scale 0.1 --action-gap 0.7 --huber"
TASKS = {  # the env, the flags of every method, those of the two that learn values, and CQL's weight
    "cartpole": ("CartPole-v1", "--updates 4000", f"{VALUES} --target-network-frequency 25 --n-step 3", 0.03),
    "lunarlander": ("LunarLander-v3", "--updates 10000 --compile", f"{VALUES} --target-network-frequency 50", 0.15),
}

PARTS: list[Part] = [Command("logs", "python -m benchmarks.measure.noisy_logs --output $SUITE/logs --results $RESULTS")]
for task, (env_id, schedule, values, weight) in TASKS.items():
    methods = {"cql": f"{values} --cql-weight {weight}", "dqn": f"{values} --cql-weight 0"}
    for method, own in (methods | {"cloning": "--method cloning"}).items():
        flags = f"--exp-name {method} --env-id {env_id} --log $SUITE/logs/{env_id}.csv {SHARED} {schedule} {own}"
        PARTS.append(Sweep(f"{task}/{method}", "offline", range(1, 6), flags, script="offline", needs=["logs"]))
PARTS += [
    Command("shop", "python -m benchmarks.measure.from_a_log --results $RESULTS"),
    Command("loading", "python -m benchmarks.measure.log_loading --results $RESULTS"),
]
