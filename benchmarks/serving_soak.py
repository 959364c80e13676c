"""Send the server a long mix of good requests, bad ones and disconnections, and watch its memory.

Run as `python -m benchmarks.serving_soak --model MODEL`. Any model will do, and a tiny one is quickest.
"""

import argparse
import collections
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil
import requests

from benchmarks import served
from benchmarks.tables import header, row

CLIENTS, REPORTS = 8, 10
# Model-written, as the requests below are.
WORDS = "the moon army village night soldier saw went good terrible star day she said and a".split()  # noqa: SIM905
BAD: list[dict[str, Any]] = [
    {"data": b"{not json"},
    {"data": b"x" * (2**20 + 1)},
    {"json": {"temperature": -1}},
    {"json": {"prompt": [10**9]}},
    {"json": {"bag_of_words": "../notes.txt"}},
    {"json": {"require": "moon", "ban": "moon"}},
    {"json": {"model": "another"}},
    {"json": {"about": "!!!"}},
]


def good_request(draw: random.Random, offer: dict[str, Any]) -> dict[str, Any]:
    def words(most: int) -> str:
        return " ".join(draw.choices(WORDS, k=draw.randint(1, most)))

    extras: list[dict[str, Any]] = [
        {"about": [words(2) for _ in range(draw.randint(1, 2))]},
        {"tone": f"{draw.choice(offer['tones'])}:{draw.uniform(-2, 2):.1f}"},
        {"bag_of_words": draw.choice(offer["bags"])},
        *({"discrim": head, "class_label": draw.choice(labels)} for head, labels in offer["heads"].items()),
        *({"control": control} for control in offer["controls"]),
        {"ban": draw.sample(WORDS, 3)},
        {"logprobs": 5, "frequency_penalty": 0.5},
        {"n": 2},
        {"search": 2},
        {"echo": True, "logprobs": 1, "prompt": words(8)},
    ]
    fields = {"prompt": words(40), "max_tokens": draw.randint(1, 6), "seed": draw.randrange(2**31)}
    for extra in draw.sample(extras, draw.randint(0, 2)):
        fields |= extra
    return fields


def send(address: str, offer: dict[str, Any], number: int) -> str:
    """What became of one request."""
    draw = random.Random(number)
    kind, fields = (
        draw.choices(["bad", "dropped", "streamed", "whole"], [2, 1, 4, 3])[0],
        good_request(draw, offer),
    )
    if kind == "bad":
        with served.post(address, **draw.choice(BAD)) as response:
            is_refused = 400 <= response.status_code < 500 and response.json()["error"]["message"]
            return "bad and refused" if is_refused else "FAILED"
    if kind == "dropped":
        with served.post(address, json=fields | {"max_tokens": 2000, "stream": True}) as response:
            return "dropped after a token" if next(response.iter_lines()) else "FAILED"
    if kind == "streamed":
        return "good and answered" if served.stream(address, fields).usage else "FAILED"
    with served.post(address, json=fields) as response:
        is_answered = response.ok and len(response.json()["choices"]) == fields.get("n", 1)
        return "good and answered" if is_answered else "FAILED"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the server.")
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--requests", type=int, default=2000)
    args, server_flags = parser.parse_known_args(argv)

    outcomes: collections.Counter[str] = collections.Counter()
    with served.server(args.model, *server_flags) as ours, ThreadPoolExecutor(CLIENTS) as threads:
        with requests.Session() as session:
            session.trust_env = False  # No proxy.
            offer = session.get(f"{ours.address}/v1/steering").json()
        process = psutil.Process(ours.pid)
        header("Requests", "Resident MB", "Open files")
        for part in range(REPORTS):
            numbers = range(args.requests * part // REPORTS, args.requests * (part + 1) // REPORTS)
            outcomes.update(threads.map(lambda number: send(ours.address, offer, number), numbers))
            row(numbers.stop, f"{process.memory_info().rss / 1e6:.0f}", process.num_fds())
    print("\n" + ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common()))
    if outcomes["FAILED"]:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
