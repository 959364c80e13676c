"""What the library does in Python around its step, as TensorFlow operations that can be saved.

The passes, the push and the draw are the library's own functions, and so are all tables, frames and limits.
"""
