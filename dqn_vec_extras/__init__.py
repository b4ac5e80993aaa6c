"""Recipes, tools and envs that build on the two scripts. `python -m dqn_vec_extras` lists the commands."""
