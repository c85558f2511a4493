"""What is run, not imported: pretraining, its configs, and the benchmarks."""
