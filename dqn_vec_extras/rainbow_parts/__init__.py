"""The Rainbow recipe. `layers`, `losses` and `priorities` need only torch and numpy, so they can be copied out."""
