"""The multi-input recipe: what it learns, and its speed and memory beside SB3's; pip install minigrid."""

from benchmarks.suite import Command, Sweep

TAKES = "6 minutes"
PARCELS = (
    "--env-id dqn_vec_extras.parcels:Parcels-v0 --total-timesteps 10000 --learning-starts 1000 --train-frequency 5 "
    "--batch-size 64 --target-network-frequency 200 --learning-rate 2e-3 --anneal-lr --layer-norm --gamma 0.7 "
    "--exploration-fraction 0.6 --end-e 0.2 --eval-episodes 200"
)
ENCODERS = "--image-channels 16 --image-features 64 --vector-features 32"
DOORKEY = (
    """--config minigrid-doorkey --wrappers "FilterObservation(['image', 'direction'])" """
    "--image-channels 16 --image-features 64 --vector-features 16 --hidden-sizes 64 --total-timesteps 50000 "
    "--learning-starts 10000 --exploration-fraction 0.65 --end-e 0.1 --train-frequency 6 "
    "--target-network-frequency 200 --eval-episodes 50"
)
SEEDS = range(1, 4)

PARTS = [
    Sweep("parcels/recipe", "multi-input", SEEDS, f"{PARCELS} {ENCODERS}", script="multi_input"),
    Sweep("parcels/flat", "multi-input", SEEDS, f"{PARCELS} --exp-name flat"),
    Sweep("doorkey", "multi-input", SEEDS, DOORKEY, script="multi_input"),
    Command("speed", "python -m benchmarks.measure.multi_input_speed --results $RESULTS"),
]
