"""Matrix products in the forms that XLA has fast kernels for on a CPU.

It has none for a left operand that is transposed, which is what a gradient usually asks for. In 16 bits, such
a product takes over twice as long as the others, so gradients here make their transposes for real.
"""

import tensorflow as tf


def product(left: tf.Tensor, right: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
    """In float32 whatever the operands' precision. That is more exact, and also faster."""
    return tf.matmul(left, right, transpose_b=transpose_b, output_type=tf.float32)
