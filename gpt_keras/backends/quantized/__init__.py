"""Decoding with weights of 8 or 4 bits, on LiteRT. Importing this checks that LiteRT is installed.

Once: `rounding` rounds the matrices, `signatures` traces the model's own layers around them, `conversion`
makes a LiteRT program of that, and `store` keeps it in the cache.
At each start, without TensorFlow: `program` maps the file, and `passes` runs it, with `paged_attention`.
"""

try:
    import ai_edge_litert  # noqa: F401
except ImportError as error:
    raise ValueError('quantizing needs LiteRT; in the project folder, run: pip install ".[int8]"') from error
