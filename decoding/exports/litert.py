"""The 8-bit program and its tokenizer, for a client that has LiteRT and no TensorFlow."""

import json
from pathlib import Path

from gpt_keras import Transformer
from gpt_keras.backends.quantized import conversion, rounding, signatures, store
from gpt_keras.formats.hf_tokenizer import write_tokenizer

FORMAT_VERSION = 1


def write_litert(model: Transformer, folder: Path) -> None:
    config, tokenizer = model.config, model.tokenizer
    rounded = rounding.round_model(model, bits=8)
    store.write(conversion.convert(signatures.whole(config, rounded)), folder / "model.tflite")
    write_tokenizer(tokenizer, folder, config.context)
    described = {
        "version": FORMAT_VERSION,
        "start_id": tokenizer.start_id,
        "end_ids": tokenizer.end_ids,
        "vocab_size": tokenizer.vocab_size,
        "context": config.context,
        "layers": config.layers,
        "memory_heads": config.memory_heads,
        "key_width": config.key_width,
        "attention_width": config.attention_width,
    }
    (folder / "model.json").write_text(json.dumps(described, indent=1))
