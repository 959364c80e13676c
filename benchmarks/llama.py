"""llama.cpp as a peer: a model in its file format, and its server on this machine's loopback address."""

import importlib.util
import json
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import requests

_MAX_ROWS = 10
_TYPES = {"int8": "Q8_0", "int4": "Q4_0"}


def is_installed() -> bool:
    return bool(shutil.which("llama-server") and importlib.util.find_spec("gguf"))


def convert(checkpoint: Path, work: Path, precisions: Sequence[str]) -> None:
    """Write a file for each precision, if one is missing. It is for GPT-2 and SmolLM2."""
    import gguf

    if all((work / f"{precision}.gguf").exists() for precision in precisions):
        return
    config = json.loads((checkpoint / "config.json").read_bytes())
    is_gpt2 = config["model_type"] == "gpt2"
    writer = gguf.GGUFWriter(work / "float32.gguf", config["model_type"], use_temp_file=True)
    layers = _describe_gpt2(writer, config) if is_gpt2 else _describe_llama(writer, config)
    bpe = json.loads((checkpoint / "tokenizer.json").read_bytes())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2" if is_gpt2 else "smollm")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in bpe["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2 if is_gpt2 else gguf.MODEL_ARCH.LLAMA, layers)
    for key, value in _weights(checkpoint / "model.safetensors", config):
        writer.add_tensor(str(names.get_name(key.removeprefix("transformer."), (".weight", ".bias"))), value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for precision in set(precisions) & set(_TYPES):
        quantize = ["llama-quantize", work / "float32.gguf", work / f"{precision}.gguf", _TYPES[precision]]
        subprocess.run(list(map(str, quantize)), check=True, capture_output=True)
    if "float32" not in precisions:
        (work / "float32.gguf").unlink()


def _describe_gpt2(writer: Any, config: dict[str, Any]) -> int:
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    return config["n_layer"]


def _describe_llama(writer: Any, config: dict[str, Any]) -> int:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    return config["num_hidden_layers"]


def _weights(path: Path, config: dict[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
    from safetensors import safe_open

    with safe_open(path, "numpy") as stored:
        for key in stored.keys():  # noqa: SIM118
            if key.endswith((".attn.bias", ".attn.masked_bias")):
                continue
            value = stored.get_tensor(key).astype(np.float32)
            if key.endswith(("q_proj.weight", "k_proj.weight")):  # It turns neighbours, where we turn halves.
                half = config["hidden_size"] // config["num_attention_heads"] // 2
                value = value.reshape(-1, 2, half, value.shape[1]).swapaxes(1, 2).reshape(value.shape)
            yield key, np.ascontiguousarray(value.T if ".c_" in key else value)


def perplexity(work: Path, precision: str, text: Path, tokens: int) -> float:
    """It cuts the text into passages of so many tokens, and scores the second half of each."""
    flags = f"--ctx-size {tokens} --batch-size {tokens} --override-kv tokenizer.ggml.add_bos_token=bool:true"
    command = ["llama-perplexity", *flags.split(), "--model", work / f"{precision}.gguf", "--file", text]
    done = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
    return float(re.findall(r"PPL = ([\d.]+)", done.stdout + done.stderr)[-1])


@contextmanager
def listening(work: Path, precision: str, threads: int) -> Iterator[str]:
    """Gives the server's address, once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --threads {threads} --parallel {_MAX_ROWS} --kv-unified"
    flags += " --ctx-size 1024 --cache-ram 0 --log-disable --model"
    session, address = _session(), f"http://127.0.0.1:{port}"
    command = ["llama-server", *flags.split(), str(work / f"{precision}.gguf")]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(requests.ConnectionError):
                    if session.get(f"{address}/health").ok:
                        break
                time.sleep(0.05)
            yield address
        finally:
            process.terminate()


@contextmanager
def server(work: Path, precision: str, threads: int) -> Iterator[Callable[..., int]]:
    session = _session()

    def complete(prompts: list[list[int]], length: int, options: dict[str, Any]) -> int:
        request: dict[str, Any] = {
            "prompt": prompts,
            "n_predict": length,
            "ignore_eos": True,
            "cache_prompt": False,
        }
        answer = session.post(f"{address}/completion", json=request | options)
        answer.raise_for_status()
        found = answer.json()
        return max(sample["tokens_predicted"] for sample in (found if isinstance(found, list) else [found]))

    with listening(work, precision, threads) as address:
        yield complete


def _session() -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # No proxy.
    return session
