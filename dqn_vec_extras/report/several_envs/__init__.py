"""Methods compared over several envs, after Agarwal et al., "Deep reinforcement learning at the edge of the
statistical precipice" (2021)."""
