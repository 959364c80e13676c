"""What serves `backends/int8.py`. Importing it checks that LiteRT is installed.

`rounding` makes 8-bit matrices, `signatures` traces the model's own forward pass around them, `conversion`
turns that into a LiteRT program, and `store` keeps it in the cache. `runtime` runs a pass of it.
"""

try:
    import ai_edge_litert  # noqa: F401
except ImportError as error:
    raise ValueError(
        '8-bit decoding needs LiteRT; in the project folder, run: pip install ".[int8]"'
    ) from error
