"""The models under evaluation: checkpoints, baselines and peers (section 5.3)."""
