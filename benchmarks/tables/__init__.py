"""The docs' tables, figures and plots, from results/. benchmarks/harness/tables.py says what each file offers."""
