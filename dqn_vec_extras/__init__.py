"""What is built on the two scripts: tools, recipes and envs. Each family's helpers are in a folder."""
