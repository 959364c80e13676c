"""Checkpoints in and out: by name, as Hugging Face folders, and as .keras files."""
