"""From flags, files and Python values to complete settings that can work."""
