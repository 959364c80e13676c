"""The layers of GPT (Radford et al., 2018) and GPT-2 (2019). Axis letters are as in `shapes`.

Dropout is stateless: it acts where a layer is given a uint32 `dropout_key`.
"""

import math
import mmap
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from gpt_keras import ops, randomness
from gpt_keras.config import Config
from gpt_keras.shapes import sizes

register = keras.saving.register_keras_serializable(package="gpt_keras")
Shape = tuple[int | None, ...]


class Past(NamedTuple):
    """One layer's memory, and which of its slots each row may see."""

    mem_k: tf.Tensor
    mem_v: tf.Tensor
    visible_BS: tf.Tensor


def input_error(message: str) -> ValueError:
    """An error that stays one line. Keras would otherwise wrap it in a list of each layer's arguments."""
    error = ValueError(message)
    error._keras_call_info_injected = True  # type: ignore[attr-defined]
    return error


def initializer(stddev: float) -> Any:
    """Normal noise or, for weights that will be loaded, zeros that cost nothing."""
    return keras.initializers.RandomNormal(stddev=stddev) if stddev else _untouched_zeros


def _untouched_zeros(shape: tuple[int, ...], dtype: str) -> tf.Tensor:
    """Fresh pages take no time or memory until written, and loaded weights replace these unwritten."""
    pages = mmap.mmap(-1, 4 * math.prod(shape), access=mmap.ACCESS_COPY)
    zeros = np.frombuffer(pages, np.float32).reshape(shape)
    return tf.cast(tf.experimental.dlpack.from_dlpack(zeros.__dlpack__()), dtype)


class _Configured(keras.layers.Layer):
    """A layer described by a `Config`. `stddev` is that of its first weights: 0 when they will be loaded."""

    def __init__(self, config: Config | dict[str, Any], stddev: float = 0.02, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config if isinstance(config, Config) else Config(**config)
        self.stddev = stddev

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "config": asdict(self.config), "stddev": self.stddev}

    def _dense(self, name: str, inputs: int, units: int, residual: bool = False) -> "Conv1D":
        # GPT-2 scales the layers that write to the residual stream by the root of their number.
        stddev = self.stddev * (2 * self.config.layers) ** -0.5 if residual else self.stddev
        layer = Conv1D(units, stddev, name=name, dtype=self.dtype_policy)
        layer.build((None, inputs))
        return layer


@register
class Conv1D(keras.layers.Layer):
    """A dense projection, under OpenAI's name. The kernel is [out, in], which `ops.project` reads fastest."""

    def __init__(self, units: int, stddev: float = 0.02, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.stddev = units, stddev

    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_weight((self.units, input_shape[-1]), initializer(self.stddev), name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return ops.project(x, self.kernel) + self.bias

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "stddev": self.stddev}


@register
class Norm(keras.layers.Layer):
    """Layer normalisation (Ba et al., 2016), in float32 under every policy."""

    def __init__(self, epsilon: float = Config.epsilon, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon

    def build(self, input_shape: Shape) -> None:
        self.gain = self.add_weight(input_shape[-1:], "ones", autocast=False, name="gain")
        self.bias = self.add_weight(input_shape[-1:], "zeros", autocast=False, name="bias")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.cast(x, tf.float32)
        x -= tf.reduce_mean(x, -1, keepdims=True)
        x *= tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + self.epsilon)
        return tf.cast(x * self.gain + self.bias, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "epsilon": self.epsilon}


@register
class EmbeddingLayer(_Configured):
    """Token plus position embeddings. Floats in place of token ids are taken as token embeddings."""

    def build(self, input_shape: Shape | None = None) -> None:
        self.tokens = self._table("tokens", self.config.vocab_size)
        self.positions = self._table("positions", self.config.context)

    def call(self, inputs: tf.Tensor, positions: tf.Tensor | None = None) -> tf.Tensor:
        if positions is None:
            positions = tf.range(tf.shape(inputs)[1])
        tokens_BTD = inputs if inputs.shape.rank == 3 else self._look_up(tf.cast(inputs, tf.int32))
        x_BTD = tf.cast(tokens_BTD, tf.float32) + tf.gather(self.positions, positions)
        return tf.cast(x_BTD, self.compute_dtype)

    def knows(self, ids: tf.Tensor) -> tf.Tensor:
        """Which of `ids` are in the vocabulary."""
        return (ids >= 0) & (ids < self.config.vocab_size)

    def _table(self, name: str, rows: int) -> keras.Variable:
        return self.add_weight((rows, self.config.width), initializer(self.stddev), autocast=False, name=name)

    def _look_up(self, ids_BT: tf.Tensor) -> tf.Tensor:
        known_BT = self.knows(ids_BT)
        if tf.executing_eagerly() and not tf.reduce_all(known_BT):
            unknown, last = int(ids_BT[~known_BT][0]), self.config.vocab_size - 1
            raise input_error(f"token ids must be from 0 to {last:,}, got {unknown:,}")
        # Once a variable itself has been gathered from, TensorFlow copies the whole of it at every read.
        tokens_VD = tf.convert_to_tensor(self.tokens)
        # XLA cannot raise, and would read the nearest row without a word. NaN at least shows in the loss.
        return tf.where(tf.expand_dims(known_BT, -1), tf.gather(tokens_VD, ids_BT), np.nan)


@register
class Attention(_Configured):
    """Causal self-attention. Returns its output and the new positions' keys and values.

    The past is only read, so PPLM can run many passes over it, and differentiate them, without a copy.
    Several pasts each take an equal share of the rows, in order.
    `value_shift` moves every value that is read. Attention's weights sum to 1, so it is added just once.
    """

    def build(self, input_shape: Shape | None = None) -> None:
        width = self.config.width
        self.c_attn = self._dense("c_attn", width, 3 * width)
        self.c_proj = self._dense("c_proj", width, width, residual=True)

    def call(
        self,
        x: tf.Tensor,
        past: Past | Sequence[Past] | None = None,
        padding_mask: tf.Tensor | None = None,
        dropout_key: tf.Tensor | None = None,
        value_shift: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        pasts = [past] if isinstance(past, Past) else past or []
        out_BTD, k, v = _attend(self.config, self.c_attn(x), pasts, padding_mask, dropout_key)
        if value_shift is not None:
            out_BTD += tf.cast(value_shift, out_BTD.dtype)
        return randomness.dropout(self.c_proj(out_BTD), self.config.dropout, dropout_key, 1), k, v


@ops.fused
def _attend(
    config: Config,
    qkv: tf.Tensor,
    pasts: Sequence[Past],
    padding_mask: tf.Tensor | None,
    dropout_key: tf.Tensor | None,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    rows, steps = sizes(qkv)[:2]
    head_width = config.width // config.heads

    def split_heads(x_BTD: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.reshape(x_BTD, [rows, steps, config.heads, head_width]), [0, 2, 1, 3])

    q, k, v = map(split_heads, tf.split(qkv, 3, -1))
    q *= head_width**-0.5

    # Each position looks at the new positions up to itself, and then at the memory's slots.
    visible_BHTT = tf.range(steps)[:, None] >= tf.range(steps)
    if padding_mask is not None:
        visible_BHTT &= tf.cast(padding_mask, tf.bool)[:, None, None]
    scores = _scores(q, k, visible_BHTT)
    if pasts:
        scores = tf.concat([scores, _scores_of_pasts(q, pasts)], -1)
    weights = tf.cast(tf.nn.softmax(scores), v.dtype)
    weights = randomness.dropout(weights, config.dropout, dropout_key, 0)
    if pasts:
        out_BHTK = weights[..., :steps] @ v + _values_of_pasts(weights[..., steps:], pasts)
    else:
        out_BHTK = weights @ v
    out_BTD = tf.reshape(tf.transpose(out_BHTK, [0, 2, 1, 3]), [rows, steps, config.width])
    return out_BTD, k, v


def _scores_of_pasts(q_BHTK: tf.Tensor, pasts: Sequence[Past]) -> tf.Tensor:
    """Each past is scored by its own share of the rows."""
    shares = zip(tf.split(q_BHTK, len(pasts)), pasts, strict=True)
    return tf.concat([_scores(q, past.mem_k, past.visible_BS[:, None, None]) for q, past in shares], 0)


def _values_of_pasts(weights_BHTS: tf.Tensor, pasts: Sequence[Past]) -> tf.Tensor:
    shares = zip(tf.split(weights_BHTS, len(pasts)), pasts, strict=True)
    return tf.concat([weights @ past.mem_v for weights, past in shares], 0)


def _scores(q_BHTK: tf.Tensor, k_BHSK: tf.Tensor, visible_BHTS: tf.Tensor) -> tf.Tensor:
    scores_BHTS = tf.matmul(q_BHTK, k_BHSK, transpose_b=True)
    # A finite floor, so that a fully padded row does not become NaN.
    return tf.where(visible_BHTS, tf.cast(scores_BHTS, tf.float32), tf.float32.min)


@register
class MLP(_Configured):
    """The position-wise feed-forward network."""

    def build(self, input_shape: Shape | None = None) -> None:
        width = self.config.width
        inner = self.config.mlp_width or 4 * width
        self.c_fc = self._dense("c_fc", width, inner)
        self.c_proj = self._dense("c_proj", inner, width, residual=True)

    def call(self, x: tf.Tensor, dropout_key: tf.Tensor | None = None) -> tf.Tensor:
        name = self.config.activation
        activate = _gelu_tanh if name == "gelu_tanh" else keras.activations.get(name)
        x = self.c_proj(activate(self.c_fc(x)))
        return randomness.dropout(x, self.config.dropout, dropout_key, 2)


@ops.fused
def _gelu_tanh(x: tf.Tensor) -> tf.Tensor:
    y = tf.cast(x, tf.float32)  # The cube overflows float16.
    return x * tf.cast(0.5 + 0.5 * tf.tanh(y * (0.7978845608 + 0.0356774081 * y * y)), x.dtype)


@register
class Block(_Configured):
    """Attention and an MLP, each with a residual and a norm. Takes and returns what `Attention` does."""

    def build(self, input_shape: Shape | None = None) -> None:
        self.ln_1 = Norm(self.config.epsilon, name="ln_1", dtype=self.dtype_policy)
        self.attn = Attention(self.config, self.stddev, name="attn", dtype=self.dtype_policy)
        self.ln_2 = Norm(self.config.epsilon, name="ln_2", dtype=self.dtype_policy)
        self.mlp = MLP(self.config, self.stddev, name="mlp", dtype=self.dtype_policy)
        for layer in (self.ln_1, self.attn, self.ln_2, self.mlp):
            layer.build((None, None, self.config.width))

    def call(
        self,
        x: tf.Tensor,
        past: Past | Sequence[Past] | None = None,
        padding_mask: tf.Tensor | None = None,
        dropout_key: tf.Tensor | None = None,
        value_shift: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        pre = self.config.norm == "pre"
        attended, k, v = self.attn(
            self.ln_1(x) if pre else x,
            past=past,
            padding_mask=padding_mask,
            dropout_key=dropout_key,
            value_shift=value_shift,
        )
        if pre:
            x += attended
            return x + self.mlp(self.ln_2(x), dropout_key=dropout_key), k, v
        x = self.ln_1(x + attended)
        return self.ln_2(x + self.mlp(x, dropout_key=dropout_key)), k, v
