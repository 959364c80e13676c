"""The families of Hugging Face checkpoints. Each is a way to read and write a config, and a weight map."""
