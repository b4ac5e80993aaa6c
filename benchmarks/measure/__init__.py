"""The programs that the suites run to measure something."""
