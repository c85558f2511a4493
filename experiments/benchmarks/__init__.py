"""Times exf-jax beside its peers: `python -m experiments.benchmarks`. See docs/speed.md."""
