"""What surrounds a run: its folder, signals, logs, periodic evaluations and last words."""
