"""Stream a folder of scenario files into any env, one file at each reset, so that memory does not grow with the set."""

from dqn_vec_extras.scenarios.stream import ScenarioError, ScenarioStream

__all__ = ["ScenarioError", "ScenarioStream"]
