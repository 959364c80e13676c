"""A fine-tuning run: its settings, loop, step, checkpoints, folder and devices."""
