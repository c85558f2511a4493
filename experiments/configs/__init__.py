"""Each file defines `get_config()`, and is run by `python -m experiments.train --config=NAME`."""
