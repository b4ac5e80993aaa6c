"""What is built on the two scripts: sweeps, reports, profiling, data streaming and larger recipes."""
