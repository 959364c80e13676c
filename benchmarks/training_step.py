"""Time one AdamW training step here and in PyTorch with transformers, on the same batch and dropout.

Run as `python -m benchmarks.training_step`. With `--lora RANK`, PyTorch has peft on every projection.
Each side runs in its own process, so that its peak memory (resident, with imports and loading) is its own.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

from training.run.run_settings import Settings

_WARM_UP_STEPS = 2
_LOWEST_VOCABULARY = 256
_DROPOUTS = ("embd_pdrop", "attn_pdrop", "resid_pdrop", "attention_dropout")


def keras_step(settings: Settings, ids_BT: np.ndarray) -> Callable[[int], float]:
    import tensorflow as tf

    import gpt_keras
    from training.run.step import Stepper

    model = gpt_keras.load(settings.model, dtype=settings.precision, dropout=settings.dropout)
    if settings.lora:
        model.enable_lora(settings.lora)
    stepper = Stepper(model, settings, tf.distribute.get_strategy())
    batch = (ids_BT[:, :-1], ids_BT[:, 1:], np.ones(ids_BT[:, 1:].shape, np.float32))
    return lambda step: stepper(batch, step, settings.peak_rate)


def torch_step(settings: Settings, ids_BT: np.ndarray) -> Callable[[int], float]:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.from_pretrained(settings.model, use_cache=False)
    if settings.dropout is not None:
        config.update(dict.fromkeys(_DROPOUTS, settings.dropout))
    model = AutoModelForCausalLM.from_pretrained(settings.model, config=config, dtype=torch.float32)
    if settings.lora:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(r=settings.lora, target_modules="all-linear"))
    model.train()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    # The fused optimizer is the default of transformers' own Trainer.
    optimizer = torch.optim.AdamW(trained, settings.peak_rate, weight_decay=settings.weight_decay, fused=True)
    ids = torch.from_numpy(ids_BT).long()

    def step(_: int) -> float:
        with torch.autocast("cpu", torch.bfloat16, enabled=settings.precision == "mixed_bfloat16"):
            logits = model(ids[:, :-1]).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, settings.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


_SIDES = {"gpt-keras": keras_step, "pytorch": torch_step}


def measure(args: argparse.Namespace) -> dict[str, float]:
    settings = Settings(
        model=args.model,
        batch_size=args.batch_size,
        dropout=args.dropout,
        lora=args.lora,
        precision=args.precision,
    )
    shape = (args.batch_size, args.context + 1)
    step = _SIDES[args.side](
        settings, np.random.default_rng(0).integers(_LOWEST_VOCABULARY, size=shape, dtype=np.int32)
    )
    seconds, losses = [], []
    for number in range(_WARM_UP_STEPS + args.steps):
        started = time.perf_counter()
        losses.append(step(number))
        seconds.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "seconds": statistics.median(seconds[_WARM_UP_STEPS:]),
        "gigabytes": peak / 1e9,
        "loss": losses[0],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=Settings.model)
    parser.add_argument("--batch_size", type=int, default=Settings.batch_size)
    parser.add_argument("--context", type=int, default=128)
    parser.add_argument("--dropout", type=float, help="default: the model's own")
    parser.add_argument("--lora", type=int, metavar="RANK")
    parser.add_argument("--precision", choices=("float32", "mixed_bfloat16"), default=Settings.precision)
    parser.add_argument("--steps", type=int, default=5, help="timed steps, of which the median is reported")
    parser.add_argument("--side", choices=_SIDES, help="measure this side alone, and print JSON")
    args = parser.parse_args()
    if args.side:
        print(json.dumps(measure(args)))
        return
    results, tokens = [], args.batch_size * args.context
    for side in _SIDES:
        command = [sys.executable, "-m", "benchmarks.training_step", *sys.argv[1:], "--side", side]
        result = json.loads(subprocess.check_output(command).splitlines()[-1])
        results.append(result)
        print(
            f"{side:9}  {result['seconds']:.2f} s a step  {tokens / result['seconds']:.0f}"
            f" tokens/s  peak {result['gigabytes']:.2f} GB  first loss {result['loss']:.3f}"
        )
    ours, theirs = results
    speed, memory = theirs["seconds"] / ours["seconds"], ours["gigabytes"] / theirs["gigabytes"]
    print(f"{speed:.2f} times PyTorch's speed, in {memory:.2f} times its peak memory")


if __name__ == "__main__":
    main()
