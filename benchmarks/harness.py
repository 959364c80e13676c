"""Run lm-evaluation-harness on a small task, through our server and on transformers, and compare each answer.

Run as `python -m benchmarks.harness --python PYTHON`, naming the Python of an environment that has
`lm-eval[api]`, `accelerate`, `transformers` and `torch`.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import served
from benchmarks.tables import header, row

# Model-written. The task is to give each sentence its last word.
SENTENCES = """The capital of France is Paris
She unlocked the door with her key
After Monday comes Tuesday
He was so tired that he went straight to bed
The cat chased the mouse
They live in New York
Thank you very much
The opposite of hot is cold
Ladies and gentlemen
Zoë ordered a café au lait
The president of the United States
It was raining, so I opened my umbrella
Two plus two is four
He put on his shoes and socks
The sun rises in the east
The orchestra tuned to the oboe""".splitlines()
TASK = {
    "task": "last_word",
    "dataset_path": "json",
    "test_split": "test",
    "output_type": "loglikelihood",
    "doc_to_text": "{{context}}",
    "doc_to_target": "{{word}}",
    "metric_list": [
        {"metric": "acc", "aggregation": "mean", "higher_is_better": True},
        {"metric": "perplexity", "aggregation": "perplexity", "higher_is_better": False},
    ],
}


def write_task(folder: Path) -> None:
    parts = (sentence.rpartition(" ") for sentence in SENTENCES)
    lines = [json.dumps({"context": context, "word": space + word}) for context, space, word in parts]
    (folder / "sentences.jsonl").write_text("\n".join(lines))
    source = {"dataset_kwargs": {"data_files": {"test": str(folder / "sentences.jsonl")}}}
    (folder / "last_word.yaml").write_text(json.dumps(TASK | source))  # JSON is YAML too.


def evaluate(python: str, folder: Path, kind: str, arguments: str) -> tuple[dict[str, float], list[float]]:
    """The task's measures, and each last word's log-probability."""
    out = Path(tempfile.mkdtemp(dir=folder))
    flags = f"--model {kind} --tasks last_word --batch_size 4 --device cpu --log_samples".split()
    paths = ["--include_path", str(folder), "--output_path", str(out)]
    environment = os.environ | {"NO_PROXY": "127.0.0.1", "HF_DATASETS_CACHE": str(folder / "cache")}
    command = [python, "-m", "lm_eval", *flags, *paths, "--model_args", arguments]
    subprocess.run(command, check=True, env=environment, stdout=subprocess.DEVNULL, cwd=folder)
    (results,), (samples,) = out.rglob("results*.json"), out.rglob("samples*.jsonl")
    answers = [json.loads(line)["perplexity"] for line in samples.read_text("utf-8").splitlines()]
    return json.loads(results.read_bytes())["results"]["last_word"], answers


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, type=os.path.abspath)
    parser.add_argument("--model", default="gpt2", help="a name on the hub")
    args = parser.parse_args(argv)

    with tempfile.TemporaryDirectory() as work:
        write_task(folder := Path(work))
        runs = {"transformers": evaluate(args.python, folder, "hf", f"pretrained={args.model},dtype=float32")}
        with served.server(args.model) as ours:
            where = f"model={args.model},base_url={ours.address}/v1/completions"
            runs["our server"] = evaluate(args.python, folder, "local-completions", where)

    header("", "Accuracy", "Perplexity", "The largest difference in a log-probability")
    for name, (measures, answers) in runs.items():
        gap = max(abs(own - other) for own, other in zip(answers, runs["transformers"][1], strict=True))
        row(name, measures["acc,none"], f"{measures['perplexity,none']:.4f}", f"{gap:.5f}")


if __name__ == "__main__":
    main()
