"""Drive the planning problem of a CommonRoad scenario among its recorded traffic.

Importing this module registers CommonRoad-v0, which observes a vector, and CommonRoadPixels-v0, the view from above.
"""

import gymnasium as gym

try:
    from dqn_vec_extras.commonroad.env import Driving, make
except ImportError as error:
    raise gym.error.DependencyNotInstalled(f"driving needs {error.name}: pip install shapely defusedxml") from None

__all__ = ["Driving", "make"]

gym.register("CommonRoad-v0", f"{__name__}:make")
gym.register("CommonRoadPixels-v0", f"{__name__}:make", kwargs={"pixels": 84})
