"""Strings inside TensorFlow: the tokenizer as a graph and as a layer, and training on text."""
