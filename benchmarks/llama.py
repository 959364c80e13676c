"""llama.cpp as a peer: GPT-2 in its file format, and its server on this machine's loopback address."""

import json
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import requests

_MAX_ROWS = 10


def convert(checkpoint: Path, work: Path) -> None:
    """Write the float32 file and the 8-bit one."""
    import gguf
    import numpy as np
    from safetensors.numpy import load_file

    config = json.loads((checkpoint / "config.json").read_bytes())
    bpe = json.loads((checkpoint / "tokenizer.json").read_bytes())["model"]
    writer = gguf.GGUFWriter(work / "float32.gguf", "gpt2")
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in bpe["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for key, value in load_file(checkpoint / "model.safetensors").items():
        if not key.endswith((".attn.bias", ".attn.masked_bias")):
            name = names.get_name(key.removeprefix("transformer."), (".weight", ".bias"))
            writer.add_tensor(str(name), np.ascontiguousarray(value.T if ".c_" in key else value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    quantize = ["llama-quantize", work / "float32.gguf", work / "int8.gguf", "Q8_0"]
    subprocess.run(list(map(str, quantize)), check=True, capture_output=True)


@contextmanager
def listening(work: Path, int8: bool, threads: int) -> Iterator[str]:
    """Gives the server's address, once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --threads {threads} --parallel {_MAX_ROWS} --kv-unified"
    flags += " --ctx-size 1024 --cache-ram 0 --log-disable --model"
    session, address = _session(), f"http://127.0.0.1:{port}"
    command = ["llama-server", *flags.split(), str(work / ("int8.gguf" if int8 else "float32.gguf"))]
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
def server(work: Path, int8: bool, threads: int) -> Iterator[Callable[..., int]]:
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

    with listening(work, int8, threads) as address:
        yield complete


def _session() -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # No proxy.
    return session
