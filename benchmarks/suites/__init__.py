"""One file for each suite of benchmark.sh. benchmarks/suite.py says what they are made of."""
