#!/usr/bin/env bash
# Every published figure comes from here. With no arguments it lists the suites, which are in benchmarks/suites/.
# Repeating a suite skips its finished runs and resumes its broken ones.
cd "$(dirname "$0")" && exec python -m benchmarks "$@"
