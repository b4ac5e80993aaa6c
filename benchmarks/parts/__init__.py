"""What the parts of `dqn-vec train` learn, and what they cost."""
