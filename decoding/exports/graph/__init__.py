"""What the library does in Python around its compiled step, as TensorFlow operations that can be saved.

Tables, frames and limits come from the library's own modules, and the step is the same `token_step.advance`.
"""
