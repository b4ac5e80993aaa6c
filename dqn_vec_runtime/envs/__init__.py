"""From --env-id to a vector env whose output is checked, and whose episodes can be rebuilt on a resume."""
