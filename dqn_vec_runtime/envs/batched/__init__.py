"""--vector-env native and envpool: an env that is a whole batch already.

Training steps it as one, through `vector.GuardedBatch`. To all else, a batch of one is an ordinary env.
"""
