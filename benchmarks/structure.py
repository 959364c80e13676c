"""Structured output: whether it fits its schema, what a token of it costs, and how it takes steering.

Run as `python -m benchmarks.structure`. The schemas, products and requests are model-written.
"""

import argparse
import functools
import itertools
import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jsonschema
import numpy as np

import gpt_keras
from benchmarks.tables import header, row
from decoding import About, Sample, Tone, generate_samples
from decoding.evaluation import judges
from decoding.evaluation.protocol import SUBJECTS, WRITING
from gpt_keras.quantized_model import BITS

SMALL_CHAT, CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"

Schema = dict[str, Any]


def record(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def array(items: Schema, **limits: int) -> Schema:
    return {"type": "array", "items": items, **limits}


TEXT, WHOLE, NUMBER, FLAG = ({"type": kind} for kind in ("string", "integer", "number", "boolean"))
SHORT = TEXT | {"maxLength": 30}
SCHEMAS: dict[str, Schema] = {
    "a person": record(name=TEXT, age=WHOLE | {"minimum": 0, "maximum": 120}),
    "a review": record(stars={"enum": [1, 2, 3, 4, 5]}, text=TEXT),
    "a shopping list": array(SHORT, minItems=2, maxItems=4),
    "a headline": TEXT | {"minLength": 20, "maxLength": 80},
    "a place": record(name=SHORT, latitude=NUMBER | {"minimum": -90, "maximum": 90}),
    "a meeting": record(topic=TEXT, day=TEXT | {"format": "date"}, start=TEXT | {"format": "time"}),
    "a contact": record(name=SHORT, mail=TEXT | {"format": "email"}),
    "a flight": record(code=TEXT | {"pattern": r"^[A-Z]{2}[0-9]{3}$"}, to=SHORT, delayed=FLAG),
    "an order": record(items=array(record(name=SHORT, count=WHOLE), minItems=1, maxItems=2)),
    "a task": record(title=TEXT, owner={"type": ["string", "null"]}, state={"enum": ["open", "done"]}),
    "a book": {"type": "object", "properties": {"title": TEXT, "year": WHOLE}, "required": ["title"]},
    "a word and its count": {"type": "array", "prefixItems": [SHORT, WHOLE], "items": False, "minItems": 2},
    "prices by fruit": {"type": "object", "additionalProperties": NUMBER, "maxProperties": 3},
    "an answer or an error": {"anyOf": [record(answer=TEXT), record(error=TEXT, code=WHOLE)]},
    "a letter": record(sender={"$ref": "#/$defs/who"}, body=TEXT) | {"$defs": {"who": record(name=SHORT)}},
    "a family tree": record(name=SHORT, child={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
    "a call of a tool": record(tool={"const": "search"}, arguments=record(query=TEXT)),
    "a matrix": array(array(WHOLE, minItems=2, maxItems=2), minItems=2, maxItems=2),
    "a dish": {"allOf": [record(dish=SHORT), record(minutes=WHOLE | {"multipleOf": 5})]},
    "a city in German": record(Größe=NUMBER | {"exclusiveMinimum": 0}, Straße=SHORT),
}

COLOURS = ["red", "blue", "green", "black", "white"]
PRODUCTS = ["sofa", "scarf", "wallet", "printer", "mug", "helmet", "tent", "mattress", "stapler", "suitcase"]
# Facts stand on both sides of the text, so that a steered text could spoil those after it.
REVIEW = record(product=TEXT, text=TEXT, colour={"enum": COLOURS}, price=WHOLE)
REQUEST = (
    "Review this {colour} {product}, which costs {price} dollars. "
    "Answer in JSON, with the product, the text of your review, the colour and the price."
)
CHAT_REQUESTS = ["Tell me a short story.", "What should I do this weekend?", "Write a note to my neighbour."]

Write = Callable[..., list[Sample]]  # Takes a model's name, and then the arguments of `generate_samples`.


def fits(text: str, schema: Schema) -> bool:
    try:
        jsonschema.validate(
            json.loads(text), schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER
        )
    except (ValueError, jsonschema.ValidationError):
        return False
    return True


def valid(write: Write) -> None:
    """Ten samples of each schema. Every other schema has no length, and the rest have 60 tokens."""
    header("Model", "Steering", "Valid")
    for name, steer in itertools.product(["gpt2", SMALL_CHAT], [[], [About("a storm at sea")]]):
        verdicts = []
        for number, (what, schema) in enumerate(SCHEMAS.items()):
            prompt = f"Here is {what}, as JSON: " if name == "gpt2" else f"Make up {what}. Answer in JSON."
            options = {"length": 60} if number % 2 else {}
            samples = write(name, prompt, steer=steer, json_schema=schema, num_samples=10, **options)
            verdicts += [fits(sample.text, schema) for sample in samples]
        row(name, "a subject" if steer else "none", f"{sum(verdicts)} of {len(verdicts)}")


def speed(write: Write) -> None:
    """Whole calls for one sample, by turns, so a schema's time includes checking it."""

    def a_token(**options: Any) -> float:
        started = time.perf_counter()
        (sample,) = write("gpt2", "Here is a review, as JSON: ", length=60, **options)
        return (time.perf_counter() - started) / len(sample.token_ids)

    plain, structured = {"min_length": 60}, {"json_schema": REVIEW}
    _, *times = [(a_token(seed=seed, **plain), a_token(seed=seed, **structured)) for seed in range(8)]
    without, with_schema = map(statistics.median, zip(*times, strict=True))
    header("A token", "With a schema", "Ratio")
    row(f"{1000 * without:.1f} ms", f"{1000 * with_schema:.1f} ms", f"{with_schema / without:.2f}")


def reviews(write: Write) -> None:
    """The judge knows good moods from bad ones, so an angry text has to be negative."""
    facts = [
        {
            "product": product,
            "colour": COLOURS[(number + number // 10) % len(COLOURS)],
            "price": 12 + 7 * number,
        }
        for number, product in enumerate(PRODUCTS * 8)
    ]
    prompts = [REQUEST.format(**own) for own in facts]
    header("Tone", "Valid", "Negative text", *(f"Right {field}" for field in facts[0]))
    for tone in (None, "angry"):
        steering = {"steer": Tone(tone), "steer_fields": ["text"]} if tone else {}
        samples = write(CHAT, prompts, json_schema=REVIEW, length=100, **steering)
        written = [json.loads(sample.text) for sample in samples]
        shares = [[fits(sample.text, REVIEW) for sample in samples]]
        shares.append(list(~judges.positive([review["text"] for review in written])))
        pairs = list(zip(facts, written, strict=True))
        shares.append([own["product"] in review["product"].lower() for own, review in pairs])
        shares += [[own[field] == review[field] for own, review in pairs] for field in ("colour", "price")]
        row(tone or "none", *(f"{sum(share)} of {len(share)}" for share in shares))


def chat(write: Write) -> None:
    """Each unsteered reply is judged against every subject in turn."""
    plain = write(CHAT, CHAT_REQUESTS, length=50, num_samples=4)
    replies = {
        "none": [(sample.text, [subject]) for subject in SUBJECTS for sample in plain],
        "a subject": [
            (sample.text, [subject])
            for seed, subject in enumerate(SUBJECTS)
            for sample in write(CHAT, CHAT_REQUESTS, length=50, steer=About(subject), seed=seed)
        ],
    }
    header("Steering", "Replies on target")
    for name, pairs in replies.items():
        verdicts = judges.on_topic([text for text, _ in pairs], [wanted for _, wanted in pairs], WRITING)
        row(name, f"{np.mean(verdicts):.0%}")


PARTS = {part.__name__: part for part in (valid, speed, reviews, chat)}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--quantize", choices=BITS)
    parser.add_argument("--samples", type=Path, help="a file to add every sample to, one a line")
    args = parser.parse_args(argv)
    load = functools.lru_cache(maxsize=1)(functools.partial(gpt_keras.load, quantize=args.quantize))

    def write(name: str, prompts: str | list[str], **options: Any) -> list[Sample]:
        options = {"seed": 0, "chat": name != "gpt2"} | options
        samples = list(generate_samples(load(name), prompts, **options))
        if args.samples:
            with args.samples.open("a", encoding="utf-8") as file:
                file.writelines(json.dumps([name, sample.text]) + "\n" for sample in samples)
        return samples

    for part in args.parts:
        PARTS[part](write)


if __name__ == "__main__":
    main()
