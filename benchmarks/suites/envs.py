"""Other people's envs; pip install minigrid minatar highway-env."""

from benchmarks.suite import Command, Part, Sweep

TAKES = "about 30 minutes"
SHORT = "--learning-rate 1e-3 --learning-starts 1000 --n-step 3 --total-timesteps 3e4 --eval-episodes 30"
HIGHWAY = (
    "--env-id highway_env:highway-fast-v0 "
    "--learning-rate 1e-3 --learning-starts 200 --target-network-frequency 100 --total-timesteps 1500"
)
BREAKOUT = """--env-id minatar.gym:BaseEnv --env-kwargs '{"game": "breakout"}'"""
RAM = """--env-id ALE/Breakout-v5 --env-kwargs '{"obs_type": "ram"}'"""
GREY = (
    """--env-kwargs '{"config": {"observation": {"type": "GrayscaleObservation", "observation_shape": [64, 32], """
    """"stack_size": 4, "weights": [0.3, 0.59, 0.11]}}}'"""
)


def task(name: str, seeds: int, flags: str, environment: str = "") -> list[Part]:
    """The agents, and then a random player in their env."""
    agents = f"{name}/agents"
    baseline = f"python -m benchmarks.measure.env_baselines $SUITE/{agents}/* --save $RESULTS/env-baselines.json"
    return [
        Sweep(agents, "envs", range(1, seeds + 1), f"--exp-name {name} {flags} --portable", environment=environment),
        Command(f"{name}/baseline", f"{environment} {baseline}".strip(), needs=[agents]),
    ]


PARTS = [
    *task("taxi", 10, "--config presets/taxi.json --eval-episodes 200"),
    *task("taxi-unmasked", 10, "--config presets/taxi.json --eval-episodes 200 --no-action-masks"),
    *task("doorkey", 3, "--config presets/minigrid-doorkey.json --eval-episodes 50"),
    *task("tic-tac-toe", 3, "--config presets/tic-tac-toe.json --eval-episodes 1000"),
    *task("pendulum", 1, f"--env-id Pendulum-v1 --wrappers 'DiscretizeAction(bins=5)' {SHORT} --normalize-obs"),
    *task("minatar", 1, f"{BREAKOUT} {SHORT} --conv-channels 16"),
    *task("atari-ram", 1, f"{RAM} {SHORT} --normalize-obs --eval-max-steps 1000"),
    *task("highway", 1, HIGHWAY),
    # With SDL's dummy driver, highway-env draws nothing.
    *task("highway-grey", 1, f"{HIGHWAY} {GREY} --conv-channels 8", environment="SDL_VIDEODRIVER=offscreen"),
]
