"""The layers of GPT (Radford et al., 2018) and GPT-2 (2019), with the changes that Llama made to them.

Axis letters are as in `shapes`. Dropout is stateless: it acts where a layer is given a uint32 `dropout_key`.
"""

import math
import mmap
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gpt_keras import lora, ops, randomness
from gpt_keras.attention import Past, attend, split_heads
from gpt_keras.config import Config
from gpt_keras.rotary import rotate

register = keras.saving.register_keras_serializable(package="gpt_keras")
Shape = tuple[int | None, ...]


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

    def _dense(self, name: str, inputs: int, units: int, use_bias: bool, residual: bool = False) -> "Conv1D":
        # GPT-2 scales the layers that write to the residual stream by the root of their number.
        stddev = self.stddev * (2 * self.config.layers) ** -0.5 if residual else self.stddev
        layer = Conv1D(units, stddev, use_bias, name=name, dtype=self.dtype_policy)
        layer.build((None, inputs))
        return layer

    def _norm(self, name: str, width: int) -> "Norm":
        layer = Norm(self.config.epsilon, self.config.rms_norm, name=name, dtype=self.dtype_policy)
        layer.build((None, width))
        return layer


@register
class Conv1D(keras.layers.Layer):
    """A dense projection, under OpenAI's name. The kernel is [out, in], which `ops.project` reads fastest."""

    def __init__(self, units: int, stddev: float = 0.02, use_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.stddev, self.use_bias = units, stddev, use_bias
        self.lora_a = self.lora_b = None

    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_weight((self.units, input_shape[-1]), initializer(self.stddev), name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias") if self.use_bias else None

    def call(self, x: tf.Tensor) -> tf.Tensor:
        y = ops.project(x, self.kernel)
        if self.update:
            y += self.update.apply(x)
        return y + self.bias if self.use_bias else y

    @property
    def update(self) -> lora.Update | None:
        return None if self.lora_a is None else lora.Update(self.lora_a, self.lora_b)

    def add_update(self, rank: int, random: np.random.Generator) -> None:
        """A starts as noise on the scale that peft uses, and B as zeros, so that the output is unchanged."""
        inputs = self.kernel.shape[1]
        noise_RI = random.uniform(-1, 1, (rank, inputs)) * inputs**-0.5
        self.lora_a = lora.new_weight(self, "lora_a", noise_RI)
        self.lora_b = lora.new_weight(self, "lora_b", np.zeros((self.units, rank)))

    def merged_kernel(self) -> tf.Tensor:
        return self.update.added_to(self.kernel) if self.update else self.kernel.value

    def merge_update(self) -> None:
        self.kernel.assign(self.merged_kernel())
        for factor in self.update or ():
            self._untrack_variable(factor)
        self.lora_a = self.lora_b = None

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "stddev": self.stddev, "use_bias": self.use_bias}


@register
class Norm(keras.layers.Layer):
    """Layer normalisation (Ba et al., 2016), or with `rms` its scaling alone. Always in float32."""

    def __init__(self, epsilon: float = Config.epsilon, rms: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon, self.rms = epsilon, rms

    def build(self, input_shape: Shape) -> None:
        self.gain = self.add_weight(input_shape[-1:], "ones", autocast=False, name="gain")
        self.bias = (
            None if self.rms else self.add_weight(input_shape[-1:], "zeros", autocast=False, name="bias")
        )

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.cast(x, tf.float32)
        if not self.rms:
            x -= tf.reduce_mean(x, -1, keepdims=True)
        x *= tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + self.epsilon)
        return tf.cast(x * self.gain if self.rms else x * self.gain + self.bias, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "epsilon": self.epsilon, "rms": self.rms}


@register
class EmbeddingLayer(_Configured):
    """Token embeddings, plus those of positions unless they are rotary.

    Floats in place of token ids are taken as token embeddings.
    """

    def build(self, input_shape: Shape | None = None) -> None:
        self.tokens = self._table("tokens", self.config.vocab_size)
        self.positions = None if self.config.rotary_base else self._table("positions", self.config.context)
        self.tokens_update = None  # Under LoRA, for the rows of added tokens.

    def call(self, inputs: tf.Tensor, positions: tf.Tensor | None = None) -> tf.Tensor:
        if positions is None:
            positions = tf.range(tf.shape(inputs)[1])
        tokens_BTD = inputs if inputs.shape.rank == 3 else self._look_up(tf.cast(inputs, tf.int32))
        x_BTD = tf.cast(tokens_BTD, tf.float32)
        if self.positions is not None:
            x_BTD += _rows(self.positions, positions)
        return tf.cast(x_BTD, self.compute_dtype)

    def merged_tokens(self) -> Any:
        return lora.with_last_rows_updated(self.tokens, self.tokens_update)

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
        # XLA cannot raise, and would read the nearest row without a word. NaN at least shows in the loss.
        return tf.where(tf.expand_dims(known_BT, -1), _rows(self.merged_tokens(), ids_BT), np.nan)


def _rows(table: Any, numbers: tf.Tensor) -> tf.Tensor:
    """Once a variable itself has been gathered from, TensorFlow copies the whole of it at every read."""
    return tf.gather(tf.convert_to_tensor(table), numbers)


@register
class Attention(_Configured):
    """Causal self-attention. Returns its output and the new positions' keys and values.

    The past is only read, so PPLM can run many passes over it, and differentiate them, without a copy.
    Several pasts each take an equal share of the rows, in order.
    `value_shift` moves every value that is read. Attention's weights sum to 1, so it is added just once.
    `positions`, [B, T] or [1, T], are for rotary models. By default they count from 0.
    """

    def build(self, input_shape: Shape | None = None) -> None:
        config = self.config
        self.c_attn = self._dense("c_attn", config.width, sum(config.qkv_widths), config.qkv_bias)
        self.c_proj = self._dense(
            "c_proj", config.attention_width, config.width, config.attention_output_bias, residual=True
        )
        if config.qk_norm:
            self.q_norm = self._norm("q_norm", config.key_width)
            self.k_norm = self._norm("k_norm", config.key_width)

    def call(
        self,
        x: tf.Tensor,
        past: Past | Sequence[Past] | None = None,
        padding_mask: tf.Tensor | None = None,
        dropout_key: tf.Tensor | None = None,
        value_shift: tf.Tensor | None = None,
        positions: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        config = self.config
        q, k, v = split_heads(config, self.c_attn(x))
        if config.qk_norm:
            q, k = self.q_norm(q), self.k_norm(k)
        if config.rotary_base:
            positions = tf.range(tf.shape(x)[1])[None] if positions is None else positions
            q, k = rotate(config, q, positions), rotate(config, k, positions)
        pasts = [past] if isinstance(past, Past) else past or []
        out_BTD = attend(config, q, k, v, pasts, padding_mask, dropout_key)
        if value_shift is not None:
            out_BTD += tf.cast(value_shift, out_BTD.dtype)
        return randomness.dropout(self.c_proj(out_BTD), config.dropout, dropout_key, 1), k, v


@register
class MLP(_Configured):
    """The position-wise feed-forward network. If gated, `c_fc` gives the gates and then their inputs."""

    def build(self, input_shape: Shape | None = None) -> None:
        config, inner = self.config, self.config.inner_width
        self.c_fc = self._dense(
            "c_fc", config.width, 2 * inner if config.gated_mlp else inner, config.mlp_bias
        )
        self.c_proj = self._dense("c_proj", inner, config.width, config.mlp_bias, residual=True)

    def call(self, x: tf.Tensor, dropout_key: tf.Tensor | None = None) -> tf.Tensor:
        activate = _ACTIVATIONS[self.config.activation]
        x = self.c_fc(x)
        if self.config.gated_mlp:  # Shazeer, arXiv 2002.05202.
            gate, x = tf.split(x, 2, -1)
            x *= activate(gate)
        else:
            x = activate(x)
        return randomness.dropout(self.c_proj(x), self.config.dropout, dropout_key, 2)


def _gelu_tanh(x: tf.Tensor) -> tf.Tensor:
    y = tf.cast(x, tf.float32)  # The cube overflows float16.
    return x * tf.cast(0.5 + 0.5 * tf.tanh(y * (0.7978845608 + 0.0356774081 * y * y)), x.dtype)


def _silu(x: tf.Tensor) -> tf.Tensor:
    """TensorFlow's own has a custom gradient, which would keep every traced program alive."""
    return x * tf.sigmoid(x)


_ACTIVATIONS = {"gelu_tanh": _gelu_tanh, "gelu": keras.activations.gelu, "relu": tf.nn.relu, "silu": _silu}


@register
class Block(_Configured):
    """Attention and an MLP, each with a residual and a norm. Takes and returns what `Attention` does."""

    def build(self, input_shape: Shape | None = None) -> None:
        self.ln_1 = self._norm("ln_1", self.config.width)
        self.attn = Attention(self.config, self.stddev, name="attn", dtype=self.dtype_policy)
        self.ln_2 = self._norm("ln_2", self.config.width)
        self.mlp = MLP(self.config, self.stddev, name="mlp", dtype=self.dtype_policy)
        for layer in (self.attn, self.mlp):
            layer.build((None, None, self.config.width))

    def call(
        self,
        x: tf.Tensor,
        past: Past | Sequence[Past] | None = None,
        padding_mask: tf.Tensor | None = None,
        dropout_key: tf.Tensor | None = None,
        value_shift: tf.Tensor | None = None,
        positions: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        pre = self.config.norm == "pre"
        attended, k, v = self.attn(
            self.ln_1(x) if pre else x,
            past=past,
            padding_mask=padding_mask,
            dropout_key=dropout_key,
            value_shift=value_shift,
            positions=positions,
        )
        if pre:
            x += attended
            return x + self.mlp(self.ln_2(x), dropout_key=dropout_key), k, v
        x = self.ln_1(x + attended)
        return self.ln_2(x + self.mlp(x, dropout_key=dropout_key)), k, v
