"""What needs no TensorFlow and every package uses: the command wrapper, the cache, text and files."""
