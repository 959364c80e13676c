"""What `decoding.evaluate` measures, and how it reports it."""
