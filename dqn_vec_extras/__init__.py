"""What is built on the two scripts: sweeps, reports, profiling and our own benchmarks."""
