"""Importing this module checks that Keras runs on TensorFlow, in whose operations the layers are written."""

_OTHER_BACKENDS = ("jax", "jaxlib", "torch", "openvino")


def _chosen_backend() -> str:
    try:
        import keras
    except ModuleNotFoundError as error:
        if error.name in _OTHER_BACKENDS:  # Chosen, but not installed.
            return error.name
        raise
    return keras.backend.backend()


if (_backend := _chosen_backend()) != "tensorflow":
    raise ImportError(
        f"gpt-keras needs Keras's tensorflow backend, not {_backend}: "
        "set KERAS_BACKEND=tensorflow before Keras is imported"
    )
