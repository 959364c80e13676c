"""How a sample is found. `search.py` is the one loop, and each other file is a setting of it."""
