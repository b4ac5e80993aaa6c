"""Where users' copies of `self_imitation` look for its predictor."""

from dqn_vec_extras.sequences.prediction import BooleanHead, Head, MapHead, NumberHead, Predictor, side_by_side

__all__ = ["BooleanHead", "Head", "MapHead", "NumberHead", "Predictor", "side_by_side"]
