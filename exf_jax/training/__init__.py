"""The training loop and pretraining. Needs the `train` extra."""
