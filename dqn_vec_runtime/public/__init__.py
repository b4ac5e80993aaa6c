"""What the tools and recipes in dqn_vec_extras use of the runtime, besides the names at its top."""
