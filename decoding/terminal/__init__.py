"""What the decoding commands need at a terminal: flags, printing and the interactive story."""
