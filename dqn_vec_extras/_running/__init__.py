"""Running training jobs, locally or on Ray, for `sweep` and `tune`."""
