"""The settings of each of our methods, besides a task's own."""

from typing import Any

OUR_METHODS: dict[str, dict[str, Any]] = {"defaults": {}, "preset": {"config": "general"}}
