"""Putting the parts together into a network and an agent, for `train` and for the recipes that take some parts."""
