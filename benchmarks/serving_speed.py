"""Time the server as its clients see it.

Run as `python -m benchmarks.serving_speed` on an idle machine. No request is sent beforehand to warm ours.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil

from benchmarks import served
from benchmarks.phrases import BANNED
from benchmarks.tables import header, row
from data.download import SAMPLE
from gpt_keras_common.commands import load_tensorflow

Fields = dict[str, Any]
LENGTH, STORY_TOKENS, ROUNDS = 50, 800, 5
# Model-written. Each request gets a prompt that the server has not seen, so that it has to read it.
_WHO = ("My uncle", "Her neighbour", "The mayor", "A stranger", "Our teacher", "One sailor", "His niece")
_WHAT = ("opened the door", "wrote a letter", "looked at the map", "came home late", "told us why")
_WHEN = (
    "Yesterday",
    "At dawn",
    "In March",
    "Long ago",
    "That night",
    "Soon after",
    "Once",
    "By noon",
    "Later",
)
PROMPTS = (f"{when}, {who.lower()} {what} and" for what, who, when in itertools.product(_WHAT, _WHO, _WHEN))

HEAD = {"discrim": "sentiment", "class_label": "very_positive"}
DESCRIBED: list[Fields] = [
    *({"about": subject} for subject in ("a storm at sea", "jazz music", "cooking", "football", "vampires")),
    *({"tone": tone} for tone in ("ominous", "funny", "hopeful")),
]
MIXED: list[Fields] = [
    {"about": "volcanoes"},
    {"about": "chess:2"},
    {"tone": "sad"},
    {"about": "a wedding", "tone": "angry"},
    {"bag_of_words": "space"},
    HEAD,
    {"control": "positive"},
    {"ban": BANNED.split()},
]
KINDS: dict[str, Fields] = {
    "a description": {"about": "the desert"},
    "none": {},
    "a subject and a tone": {"about": "medicine", "tone": "calm"},
    "a bag": {"bag_of_words": "military"},
    "a head": HEAD,
    "a control": {"control": "space"},
    "three descriptions, two bags, a head and a control": HEAD
    | {
        "about": ["trains", "rain:-1"],
        "tone": "tense",
        "bag_of_words": "legal;kitchen",
        "control": "negative",
    },
}


def request(fields: Fields, length: int = LENGTH) -> Fields:
    return {"prompt": next(PROMPTS), "max_tokens": length, "seed": 1, "top_p": 0.9} | fields


def milliseconds_a_token(arrivals: Sequence[float]) -> str:
    """The mean wait and the longest, in which a compilation would show."""
    waits = [1000 * (later - earlier) for earlier, later in itertools.pairwise(arrivals)]
    return f"{statistics.fmean(waits):.0f} ms (at most {max(waits):.0f})" if waits else "the text ended"


def first_tokens(address: str, kinds: dict[str, Fields]) -> None:
    header("Steering", "First token, first request", "Median of three more", "Each later token")
    for name, fields in kinds.items():
        first = served.stream(address, request(fields, 16)).arrivals
        later = [served.stream(address, request(fields, 1)).arrivals for _ in range(3)]
        median = statistics.median(arrivals[0] for arrivals in later if arrivals)
        row(name, f"{first[0]:.2f} s", f"{median:.2f} s", milliseconds_a_token(first))


def beside_the_library(address: str, model_name: str) -> None:
    """The same texts from both, in turns. A token's time includes its share of reading the prompt."""
    import decoding
    import gpt_keras

    model = gpt_keras.load(model_name)

    def milliseconds(about: list[str]) -> tuple[float, float]:
        fields, started = request({"about": about, "min_length": LENGTH}), time.perf_counter()
        served.stream(address, fields)
        between = time.perf_counter()
        options = {"length": LENGTH, "min_length": LENGTH, "seed": fields["seed"], "top_p": fields["top_p"]}
        decoding.generate_text(model, fields["prompt"], steer=list(map(decoding.About, about)), **options)
        return 1000 * (between - started) / LENGTH, 1000 * (time.perf_counter() - between) / LENGTH

    header(f"A token, median of {ROUNDS} texts", "Served", "In the library", "Ratio")
    for name, about in {"unsteered": [], "a description": ["the desert"]}.items():
        milliseconds(about)  # The library compiles its programs.
        rounds = [milliseconds(about) for _ in range(ROUNDS)]
        ours, library = map(statistics.median, zip(*rounds, strict=True))
        row(name, f"{ours:.1f} ms", f"{library:.1f} ms", f"{ours / library:.2f}")


def beside_a_load(address: str, story: str) -> None:
    """How much longer five tokens take while one large request is under way."""

    def seconds() -> float:
        return statistics.median(
            served.stream(address, request({"min_length": 5}, 5)).arrivals[-1] for _ in range(3)
        )

    loads: dict[str, Fields] = {
        "16 choices": {"n": 16, "max_tokens": 2048, "min_length": 2048},
        "a long story with eight descriptions": {"prompt": story, "about": [f"day {n}" for n in range(8)]},
        "scoring long stories": {"prompt": [f"{n}. {story}" for n in range(16)], "echo": True, "logprobs": 1},
    }
    header("Five tokens, beside", "Median of three", "Times the wait alone")
    row("nothing", f"{(alone := seconds()):.2f} s", "1.0")
    for name, fields in loads.items():
        with served.post(address, json=request(fields) | {"stream": True}) as response:
            response.raise_for_status()
            row(name, f"{(beside := seconds()):.2f} s", f"{beside / alone:.1f}")


def long_story(address: str, story: str, name: str, fields: Fields) -> None:
    header(f"A long story, {name}", "Its tokens", "Not read again", "First token", "Each later token")
    for turn in ("opened", "going on", "going on after a typed sentence"):
        story += " She sighed, and then" if "typed" in turn else ""
        text, arrivals, usage = served.stream(address, request(fields, 16) | {"prompt": story})
        remembered = usage.get("prompt_tokens_details", {}).get("cached_tokens", "")
        row(turn, usage["prompt_tokens"], remembered, f"{arrivals[0]:.2f} s", milliseconds_a_token(arrivals))
        story += text


def clients(address: str, mixes: dict[str, list[Fields]]) -> None:
    def tokens_a_second(mix: list[Fields], at_once: int) -> float:
        requests, started = [request(fields) for fields in mix], time.perf_counter()
        with ThreadPoolExecutor(at_once) as threads:
            replies = list(threads.map(lambda fields: served.stream(address, fields), requests))
        return sum(reply.usage["completion_tokens"] for reply in replies) / (time.perf_counter() - started)

    header("Tokens a second", "One client, eight requests in turn", "Eight clients", "Ratio")
    for name, mix in mixes.items():
        together, in_turn = tokens_a_second(mix, len(mix)), tokens_a_second(mix, 1)
        row(name, f"{in_turn:.1f}", f"{together:.1f}", f"{together / in_turn:.2f}")


def _seconds_until_idle(pid: int) -> float:
    started, process = time.perf_counter(), psutil.Process(pid)
    while process.cpu_percent(interval=2) > 3:
        pass
    return time.perf_counter() - started - 2


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="gpt2", help="gpt2, or a model tuned from it")
    args = parser.parse_args(argv)
    load_tensorflow()
    from gpt_keras.formats import pretrained

    checkpoint = pretrained.locate(args.model).resolve()
    tokenizer = pretrained.load_tokenizer(checkpoint)
    story = tokenizer.decode(tokenizer.encode(" ".join(SAMPLE.read_text("utf-8").split() * 2))[:STORY_TOKENS])

    with served.server(args.model) as ours:
        print(f"Ours is ready after {ours.seconds:.0f} s.")
        print(f"It has warmed up for every kind of request {_seconds_until_idle(ours.pid):.0f} s later.")
        first_tokens(ours.address, KINDS)
        long_story(ours.address, story, "with a description", KINDS["a description"])
        clients(ours.address, {"eight descriptions": DESCRIBED, "every kind": MIXED, "unsteered": [{}] * 8})
        beside_the_library(ours.address, args.model)
        beside_a_load(ours.address, story)


if __name__ == "__main__":
    main()
