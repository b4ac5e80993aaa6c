"""`--ray-address local`: a Ray cluster that other machines cannot reach, and that asks nothing of them."""

import importlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from dqn_vec_runtime import UserError


@contextmanager
def confined_to_this_machine() -> Iterator[None]:
    """For the duration of `ray.init("local")`. Ray has no public option for either change."""
    # Ray turns 127.0.0.1 into the machine's network address unless clusters are off, as on macOS and Windows.
    environment = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with ExitStack() as stack:
        try:
            constants = importlib.import_module("ray._private.ray_constants")
            node = importlib.import_module("ray._private.node").Node
            stack.enter_context(patch.dict(os.environ, environment))
            stack.enter_context(patch.object(constants, "ENABLE_RAY_CLUSTER", False))
            # Even with include_dashboard=False this process starts, and queries the clouds' metadata addresses.
            stack.enter_context(patch.object(node, "start_api_server"))
        except (ImportError, AttributeError):
            raise UserError(
                "--ray-address local cannot keep this version of Ray on loopback; run `ray start` and give its address"
            ) from None
        yield
