"""The language model: one forward pass for training, decoding and steering."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gpt_keras import identity, lora, ops, randomness
from gpt_keras.config import Config
from gpt_keras.formats.keras_file import Origin, check_version
from gpt_keras.formats.tokenizer_files import find_tokenizer, folder_reader, store_tokenizer
from gpt_keras.layers import Block, EmbeddingLayer, Norm, Shape, initializer, input_error, register
from gpt_keras.memory import Memory
from gpt_keras.shapes import sizes
from gpt_keras.strings import registry
from gpt_keras.strings.batches import ids_and_mask
from gpt_keras.strings.fitting import FitsText
from gpt_keras.tokenizers import Tokenizer
from gpt_keras_common.checks import LORA_RANKS

FORMAT_VERSION = 4


@register
class Transformer(FitsText):
    """GPT-1, GPT-2, Llama or Qwen, as `config` says. It is built on construction."""

    def __init__(
        self, config: Config, tokenizer: Tokenizer | None = None, *, stddev: float = 0.02, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.config = config
        self._carry(tokenizer)
        self._stddev = stddev
        self.lora_rank: int | None = None
        self.added_rows = 0  # The last rows of the vocabulary, from the first token that `with_tokens` added.
        self.revision = 0  # Rises when it gains or loses variables, which outdates what was compiled for it.
        self.build()
        self.origin = identity.new_origin(self, tokenizer)

    def build(self, input_shape: Shape | None = None) -> None:
        if self.built:
            return
        config, policy = self.config, self.dtype_policy
        self.embedding = EmbeddingLayer(config, self._stddev, name="embedding", dtype=policy)
        self.blocks = [
            Block(config, self._stddev, name=f"block_{i}", dtype=policy) for i in range(config.layers)
        ]
        self.ln_f = (
            Norm(config.epsilon, config.rms_norm, name="ln_f", dtype=policy) if config.norm == "pre" else None
        )
        if not config.tied_output:
            shape = (config.vocab_size, config.width)
            self.lm_head = self.add_weight(shape, initializer(self._stddev), autocast=False, name="lm_head")
        self.lm_head_update = None  # Under LoRA, for the rows of added tokens.
        self.seeds = keras.random.SeedGenerator()
        self.embedding.build((None, None))
        for layer in self.layers[1:]:
            layer.build((None, None, config.width))

    def call(
        self,
        token_ids: Any,
        padding_mask: tf.Tensor | None = None,
        training: bool = False,
        return_hidden: bool = False,
    ) -> tf.Tensor:
        """Logits [batch, length, vocabulary], or the final hidden states. `padding_mask` is 0 at padding.

        The ids and the mask may also come together: as a pair, or as the dict that the tokenizer gives.
        """
        _check_return_hidden(return_hidden)
        token_ids, padding_mask = ids_and_mask(token_ids, padding_mask)
        hidden_BTD = self.hidden_states(token_ids, padding_mask, training)
        return hidden_BTD if return_hidden else self.logits(hidden_BTD)

    def hidden_states(
        self,
        token_ids: tf.Tensor,
        padding_mask: tf.Tensor | None = None,
        training: bool = False,
        seed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Dropout acts in training, and is decided by `seed`, two int32, where one is given."""
        key = None
        if training:
            key = randomness.key_from(self.seeds.next() if seed is None else seed)
        return self.forward(token_ids, padding_mask=padding_mask, dropout_key=key)[0]

    def forward(
        self,
        inputs: tf.Tensor,
        memory: Memory | Sequence[Memory] | None = None,
        *,
        padding_mask: tf.Tensor | None = None,
        dropout_key: tf.Tensor | None = None,
        value_shifts: tf.Tensor | None = None,
        run_block: Callable[..., Any] = operator.call,
    ) -> tuple[tf.Tensor, Memory]:
        """Run token ids [B, T] or embeddings [B, T, D] that follow `memory`.

        Returns float32 hidden states and the new positions' memory, without padding, for `memory.append`.
        Several memories each take an equal share of the rows: one pass over the weights then serves them all.
        `value_shifts`, a learned control, has an entry for each layer that broadcasts to attention's output.
        `run_block(block, x, **inputs)` stands for calling the block, so that one program can run them all.
        """
        inputs = tf.convert_to_tensor(inputs)
        if (inputs.shape[1] or 0) > self.config.context:
            raise input_error(f"the context is {self.config.context} tokens, got {inputs.shape[1]}")
        rows, steps = sizes(inputs)[:2]
        if padding_mask is not None:
            padding_mask = tf.cast(padding_mask, tf.bool)
            inputs = self._without_unknown_padding(inputs, padding_mask)
        memories = [memory] if isinstance(memory, Memory) else memory or []
        pasts = [memory.pasts() for memory in memories]

        positions_BT = self._positions(steps, padding_mask, memories)
        x_BTD = self.embedding(inputs, positions=positions_BT)
        x_BTD = randomness.dropout(x_BTD, self.config.dropout, dropout_key, 0)
        keys, values = [], []
        for i, block in enumerate(self.blocks):
            x_BTD, k, v = run_block(
                block,
                x_BTD,
                past=[by_layer[i] for by_layer in pasts] or None,
                padding_mask=padding_mask,
                dropout_key=None if dropout_key is None else randomness.fold_in(dropout_key, i + 1),
                value_shift=None if value_shifts is None else value_shifts[i],
                positions=positions_BT,
            )
            keys.append(tf.cast(k, tf.float32))
            values.append(tf.cast(v, tf.float32))
        if self.ln_f is not None:
            x_BTD = self.ln_f(x_BTD)
        new = Memory(tuple(keys), tuple(values), tf.fill([rows], steps))
        if padding_mask is not None:
            new = new.without_padding(tf.broadcast_to(padding_mask, [rows, steps]))
        return tf.cast(x_BTD, tf.float32), new

    def _positions(self, steps: Any, padding_mask: tf.Tensor | None, memories: Sequence[Memory]) -> tf.Tensor:
        """Each input's place in its text, [B, T] or [1, T]. Padding takes up none."""
        if padding_mask is None:
            positions_BT = tf.range(steps)[None]
        else:
            positions_BT = tf.cumsum(tf.cast(padding_mask, tf.int32), 1, exclusive=True)
        if not memories:
            return positions_BT
        lengths_B = tf.concat([memory.lengths for memory in memories], 0)
        # PPLM's look-ahead may step past the last position, and then reuses it.
        return tf.minimum(positions_BT + lengths_B[:, None], self.config.context - 1)

    def _without_unknown_padding(self, inputs: tf.Tensor, padding_mask: tf.Tensor) -> tf.Tensor:
        """Any id may pad a row, such as -1 or that of a pad token for which the model has no row."""
        if inputs.shape.rank == 3:
            return inputs
        ids_BT = tf.cast(inputs, tf.int32)
        return tf.where(padding_mask | self.embedding.knows(ids_BT), ids_BT, 0)

    @property
    def output_matrix(self) -> keras.Variable:
        """[vocabulary, width]: a token's logit is the product of its row with the hidden state."""
        return self.embedding.tokens if self.config.tied_output else self.lm_head

    @property
    def output_update(self) -> keras.Variable | None:
        """Under LoRA, what is added to the output matrix's rows for added tokens."""
        return self.embedding.tokens_update if self.config.tied_output else self.lm_head_update

    def merged_output_matrix(self) -> Any:
        return lora.with_last_rows_updated(self.output_matrix, self.output_update)

    def logits(self, hidden: tf.Tensor) -> tf.Tensor:
        """In float32 under every policy: GPT-2's logits lie near -100, where bfloat16 steps by 0.5."""
        return ops.project(hidden, self.merged_output_matrix())

    def expected_embedding(self, probs_BV: tf.Tensor) -> tf.Tensor:
        """The mean input embedding [B, D] of a token drawn with these probabilities."""
        return tf.matmul(probs_BV, self.embedding.merged_tokens())

    def compute_output_spec(
        self, token_ids: Any, padding_mask: Any = None, training: bool = False, return_hidden: bool = False
    ) -> keras.KerasTensor:
        _check_return_hidden(return_hidden)
        size = self.config.width if return_hidden else self.config.vocab_size
        token_ids, _ = ids_and_mask(token_ids, padding_mask)
        return keras.KerasTensor((*token_ids.shape, size), "float32")

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise ValueError("this model has no tokenizer; give one to Transformer(config, tokenizer)")
        return self._tokenizer

    @tokenizer.setter
    def tokenizer(self, tokenizer: Tokenizer) -> None:
        self._carry(tokenizer)

    def with_tokens(self, tokens: Sequence[str]) -> "Transformer":
        """A copy with a larger vocabulary. A new token starts at the mean embedding of its old pieces."""
        if isinstance(tokens, str) or not all(isinstance(token, str) and token.strip() for token in tokens):
            raise ValueError(f"tokens must be a list of strings, none of them blank, got {tokens!r}")
        tokenizer = self.tokenizer.with_tokens(tokens)
        # New tokens first take any rows that pad the vocabulary.
        config = replace(self.config, vocab_size=max(self.config.vocab_size, tokenizer.vocab_size))
        grown = Transformer(config, tokenizer, stddev=0, dtype=self.dtype_policy)
        new_tokens = range(self.tokenizer.vocab_size, tokenizer.vocab_size)
        if self.added_rows:
            grown.added_rows = self.added_rows + config.vocab_size - self.config.vocab_size
        elif new_tokens:
            grown.added_rows = config.vocab_size - new_tokens.start
        if self.lora_rank:
            grown.enable_lora(self.lora_rank)
        for old_layer, new_layer in zip(self.layers[1:], grown.layers[1:], strict=True):
            new_layer.set_weights(old_layer.get_weights())
        if self.embedding.positions is not None and grown.embedding.positions is not None:
            grown.embedding.positions.assign(self.embedding.positions.numpy())
        pieces = {token: self.tokenizer.encode(tokenizer.decode([token])) for token in new_tokens}
        grown.embedding.tokens.assign(_with_rows(self.embedding.merged_tokens(), config.vocab_size, pieces))
        if not config.tied_output:
            grown.lm_head.assign(_with_rows(self.merged_output_matrix(), config.vocab_size, pieces))
        grown.origin = self.origin
        return grown

    def enable_lora(self, rank: int, seed: int = 0) -> None:
        """Freeze every weight, and give each projection a low-rank update. Call it before `compile`.

        The rows of tokens that `with_tokens` added learn too.
        """
        LORA_RANKS.check("rank", rank)
        if self.lora_rank:
            raise ValueError(f"LoRA is enabled already, with rank {self.lora_rank}; call merge_lora first")
        self.trainable = True
        for weight in self.weights:
            weight.trainable = False
        random = np.random.default_rng(seed)
        for projection in lora.projections(self):
            projection.add_update(int(rank), random)
        if self.added_rows:
            zeros_ND = np.zeros((self.added_rows, self.config.width))
            self.embedding.tokens_update = lora.new_weight(
                self.embedding, "tokens_update", zeros_ND, autocast=False
            )
            if not self.config.tied_output:
                self.lm_head_update = lora.new_weight(self, "lm_head_update", zeros_ND, autocast=False)
        self._set_lora_rank(int(rank))

    def merge_lora(self) -> None:
        """Add the updates, if any, into the kernels. That leaves an ordinary model, with no weight frozen."""
        if not self.lora_rank:
            return
        for projection in lora.projections(self):
            projection.merge_update()
        if self.lm_head_update is not None:
            self.lm_head.assign(self.merged_output_matrix())
            self._untrack_variable(self.lm_head_update)
        if self.embedding.tokens_update is not None:
            self.embedding.tokens.assign(self.embedding.merged_tokens())
            self.embedding._untrack_variable(self.embedding.tokens_update)
        self.embedding.tokens_update = self.lm_head_update = None
        self.trainable = True
        self._set_lora_rank(None)

    def _set_lora_rank(self, rank: int | None) -> None:
        self.lora_rank = rank
        self.revision += 1
        self.train_function = self.test_function = self.predict_function = None

    def _carry(self, tokenizer: Tokenizer | None) -> None:
        """The model may have more tokens than its tokenizer: vocabularies are padded for speed."""
        if tokenizer is not None and tokenizer.vocab_size > self.config.vocab_size:
            raise ValueError(
                f"the tokenizer has {tokenizer.vocab_size:,} tokens "
                f"but the model has {self.config.vocab_size:,}"
            )
        self._tokenizer = tokenizer

    def fingerprint(self) -> str:
        """What stored heads and controls know their model by. It samples the weights, so it keys no cache."""
        return identity.fingerprint(self)

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "config": asdict(self.config),
            "origin": asdict(self.origin),
            "lora_rank": self.lora_rank,
            "added_rows": self.added_rows,
            "tokenizer_key": registry.key_of(self._tokenizer),
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Transformer":
        options = dict(config)
        check_version("model", options.pop("format_version"), FORMAT_VERSION)
        origin = Origin(**options.pop("origin"))
        trainable, lora_rank = options.pop("trainable"), options.pop("lora_rank", None)
        options.setdefault("tokenizer", registry.find(options.pop("tokenizer_key", None)))
        added_rows = options.pop("added_rows", 0)
        shape = Config(**options.pop("config"))  # Fields that an older version lacks default to GPT's.
        model = cls(shape, **options)
        model.origin, model.added_rows = origin, added_rows
        if lora_rank:
            model.enable_lora(lora_rank)
        if not trainable:
            model.trainable = False
        return model

    def save_assets(self, folder: str) -> None:
        if self._tokenizer is not None:
            store_tokenizer(self._tokenizer, folder)

    def load_assets(self, folder: str | None) -> None:
        if folder and (tokenizer := find_tokenizer(folder_reader(folder))):
            self._carry(tokenizer)


def _check_return_hidden(given: object) -> None:
    if not isinstance(given, bool):
        raise input_error(f"return_hidden is True for the last layer's states, or False; got {given!r}")


def _with_rows(table: Any, size: int, pieces_by_token: dict[int, list[int]]) -> np.ndarray:
    """A table of `size` rows, in which each new token has the mean of its pieces' rows."""
    table_VD = table.numpy()
    grown_VD = np.pad(table_VD, ((0, size - len(table_VD)), (0, 0)))
    for token, pieces in pieces_by_token.items():
        grown_VD[token] = table_VD[pieces].mean(0)
    return grown_VD
