"""What all other folders use: errors, files, seeds, devices, signals, secrets, child processes and the user's code."""
