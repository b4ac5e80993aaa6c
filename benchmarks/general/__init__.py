"""The suite `general`: one preset on many small tasks, beside the defaults and Stable-Baselines3."""
