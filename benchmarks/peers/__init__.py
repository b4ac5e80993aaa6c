"""Other libraries' DQNs, set to the work of our races. Each runs in an environment of its own.

A program takes its seed, the number of envs, the steps, and the step from which it is timed. It prints its steps a
second and its updates a step.
"""
