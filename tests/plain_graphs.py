"""Running our compiled functions as plain graphs: compiling takes far longer than a tiny model's work."""

import tensorflow as tf

xla_function = tf.function


def function(*args, **options):
    return xla_function(*args, **options | {"jit_compile": False})


def everywhere():
    """For a process that a test starts."""
    tf.function = function
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
