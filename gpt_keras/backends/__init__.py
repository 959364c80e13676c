"""How the arithmetic runs: in float32 through XLA, or in 8 bits through LiteRT."""
