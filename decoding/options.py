"""Every option of generation, once: its type, range, default and help. Nothing here needs TensorFlow.

The commands' flags, the server's fields and the SavedModel's checks are all made from this table.
"""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, NamedTuple, get_args

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, PlainValidator, ValidationInfo

from decoding.guarantees.checks import phrases
from decoding.validation import Expected, JsonObject, Number, String, Strings, Switch, Whole, check_unicode
from gpt_keras_common.checks import Range
from gpt_keras_common.text import read_text

MAX_PROMPT_CHARACTERS = 1_000_000
MAX_SAMPLES = 100_000
MAX_NGRAM = 16
MAX_LENGTH = 100_000
_MAX_SCHEMA_FILE_BYTES = 2**20
_LARGEST = 2**31 - 1
# The defaults of the PPLM authors' script. Giving any of these selects the published algorithm.
CLASSIC = {
    "stepsize": 0.02,
    "num_iterations": 3,
    "gamma": 1.5,
    "kl_scale": 0.01,
    "gm_scale": 0.9,
    "window_length": 0,
    "decay": False,
    "window": "oldest",
}


@dataclass(frozen=True)
class Help:
    """What an option does, and whether it is also a `flag` of the commands and a `field` of the server."""

    text: str
    flag: bool = True
    field: bool = True


@dataclass(frozen=True)
class General(Help):
    """The kinds of help are the headings of --help."""


@dataclass(frozen=True)
class Decoder(Help):
    """With no filter given, top_p is 0.9."""


@dataclass(frozen=True)
class Guarantee(Help):
    """These hold whatever the decoder and the steering."""


@dataclass(frozen=True)
class Steering(Help):
    """How the goals act, and how the best text is chosen."""


@dataclass(frozen=True)
class Classic(Steering):
    """Any of these selects the published algorithm, with top_k 10 unless a filter is given."""

    field: bool = False


def check_text(what: str, text: object) -> None:
    if not isinstance(text, str):
        raise ValueError(f"{what} must be a string, got {text!r:.60}")
    if len(text) > MAX_PROMPT_CHARACTERS:
        raise ValueError(f"{what} has {len(text):,} characters; the limit is {MAX_PROMPT_CHARACTERS:,}")
    check_unicode(what, text)


def _text(text: str, info: ValidationInfo) -> str:
    check_text(str(info.field_name), text)
    return text


def _texts(texts: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    if "" in texts:
        raise ValueError(f"{info.field_name} cannot hold an empty string")
    return tuple(dict.fromkeys(_text(text, info) for text in texts))


def _schema(given: Any) -> Any:
    """A dict of our own. A string is JSON text and never a file's name, since it may come from a request."""
    if isinstance(given, type) and issubclass(given, BaseModel):
        return given.model_json_schema()
    if isinstance(given, os.PathLike):
        given = read_text(given, _MAX_SCHEMA_FILE_BYTES)
    try:
        return json.loads(given if isinstance(given, str) else json.dumps(given))
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(
            f"json_schema must be a dict, JSON text, a Path to it or a pydantic model: {error}"
        ) from None


# Lists are copied and files are read at once, so that a later change to them changes nothing.
Text = Annotated[String, AfterValidator(_text)]
Texts = Annotated[Strings, AfterValidator(_texts)]
Phrases = Annotated[tuple[str, ...], PlainValidator(lambda given, info: phrases(info.field_name, given))]
Schema = Annotated[JsonObject, BeforeValidator(_schema)]
Biases = Annotated[
    dict[Annotated[int, Whole(0, _LARGEST)], Annotated[float, Number(-100, 100)]],
    Expected("a map from token ids to numbers from -100 to 100"),
]
Function = Annotated[Callable[..., Any], Expected("a function")]
Window = Annotated[Literal["oldest", "newest"], Expected("oldest or newest")]
Quantize = Annotated[Literal["int8", "int4"], Expected("int8 or int4")]


@pydantic.dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A default of None means "not given". `Settings` adds what follows from several options together."""

    # fmt: off
    length: Annotated[int, Whole(1, MAX_LENGTH), General(
        "new tokens at most. Without it, a chat, a schema or a pattern runs until it ends")] = 50
    num_samples: Annotated[int, Whole(1, MAX_SAMPLES), General(
        "samples for each prompt", field=False)] = 1
    batch_size: Annotated[int, Whole(1, 256), General(
        "rows decoded at once; changes no text", field=False)] = 16
    seed: Annotated[int | None, Whole(0, 2**32 - 1), General(
        "makes the run repeatable")] = None
    stop: Annotated[Texts, General(
        r"end at this; \n is a newline")] = ()
    quantize: Annotated[Quantize | None, General(
        "decode faster and in less memory, with weights rounded to 8 or 4 bits", field=False)] = None
    finish_word: Annotated[Switch, General(
        "complete a word that the prompt cuts short")] = False
    note: Annotated[Text, General(
        "read before the prompt, and kept in view however long the text grows")] = ""
    suffix: Annotated[Text, General(
        "text that comes after the passage; implies a search")] = ""
    chat: Annotated[Switch, General(
        "answer the prompt, on an instruction-tuned model", field=False)] = False
    chat_template_kwargs: Annotated[JsonObject | None, General(
        "variables for the chat template", flag=False)] = None

    greedy: Annotated[Switch, Decoder(
        "always take the likeliest token")] = False
    beams: Annotated[int, Whole(1, 64), Decoder(
        "beam search of this width", field=False)] = 1
    temperature: Annotated[float, Number(0, 100), Decoder(
        "below 1 is safer, above 1 wilder")] = 1.0
    top_k: Annotated[int | None, Whole(0, _LARGEST), Decoder(
        "keep this many of the likeliest tokens; 0 keeps all")] = None
    top_p: Annotated[float | None, Number(0, 1, open_low=True), Decoder(
        "keep the likeliest tokens up to this mass; 1 keeps all")] = None
    min_p: Annotated[float | None, Number(0, 1), Decoder(
        "keep the tokens that are at least this share as likely as the best")] = None
    repetition_penalty: Annotated[float, Number(0.01, 100), Decoder(
        "above 1 discourages tokens already used")] = 1.0
    no_repeat_ngram: Annotated[int, Whole(0, MAX_NGRAM), Decoder(
        "never repeat a run of this many tokens")] = 0
    dry: Annotated[float, Number(0, 10), Decoder(
        "the DRY filter against loops: the longer a repeat, the less likely it is to go on")] = 0.0
    presence_penalty: Annotated[float, Number(-2, 2), Decoder(
        "taken from the logit of every token that the new text has")] = 0.0
    frequency_penalty: Annotated[float, Number(-2, 2), Decoder(
        "taken from a token's logit for each time that the new text has it")] = 0.0
    logit_bias: Annotated[Biases | None, Decoder(
        "token ids, each with a number that is added to its logit", flag=False)] = None

    require: Annotated[Phrases, Guarantee(
        "each appears whole; with run|ran, either will do")] = ()
    ban: Annotated[Phrases, Guarantee(
        "none appears, in any letter case; a last * bans every word that begins so")] = ()
    min_length: Annotated[int, Whole(0, MAX_LENGTH), Guarantee(
        "new tokens at least")] = 0
    whole_sentences: Annotated[Switch, Guarantee(
        "stop at a sentence's end, within the length")] = False
    sentences: Annotated[int | None, Whole(1, 10_000), Guarantee(
        "stop after this many sentences")] = None
    json_schema: Annotated[Schema | None, Guarantee(
        "the text is JSON that fits this schema")] = None
    regex: Annotated[Text | None, Guarantee(
        "the whole text matches this pattern")] = None
    choice: Annotated[Texts, Guarantee(
        "the text is one of these")] = ()

    strength: Annotated[float | None, Number(0, 100), Steering(
        "0 is unsteered (default: 1)")] = None
    search: Annotated[int, Whole(1, 64), Steering(
        "draw this many sentences at each place, and keep the best")] = 1
    best_of: Annotated[int, Whole(1, 256), Steering(
        "draw this many texts for each sample, and keep the best")] = 1
    steer_fields: Annotated[Texts, Steering(
        "the fields of a schema that steering and require act on (default: every free string)")] = ()
    grad_length: Annotated[int | None, Whole(0, _LARGEST), Steering(
        "steer this many tokens only")] = None
    horizon_length: Annotated[int | None, Whole(0, 8), Steering(
        "a head's look-ahead (default: 1 with a classic knob, else 0)", field=False)] = None
    logits_processor: Annotated[Function | None, Steering(
        "takes a row's token ids and logits, and gives logits", flag=False, field=False)] = None

    stepsize: Annotated[float | None, Number(0, 100), Classic(
        "of each gradient step")] = None
    num_iterations: Annotated[int | None, Whole(0, 1000), Classic(
        "gradient steps a token")] = None
    gamma: Annotated[float | None, Number(0, 10), Classic(
        "the power of the gradient's norm")] = None
    kl_scale: Annotated[float | None, Number(0, 1000), Classic(
        "the weight of the KL term")] = None
    gm_scale: Annotated[float | None, Number(0, 1), Classic(
        "the steered distribution's share of the fusion")] = None
    window_length: Annotated[int | None, Whole(0, _LARGEST), Classic(
        "memory positions that are perturbed; 0 is all")] = None
    window: Annotated[Window | None, Classic(
        "where the window lies")] = None
    decay: Annotated[Switch | None, Classic(
        "ramp the perturbation up across the window")] = None
    # fmt: on


class Option(NamedTuple):
    """A line of the table."""

    kind: Any  # Its type, such as bool or tuple[str, ...].
    default: Any
    help: Help
    range: Range | None


def _option(annotation: Any, default: Any) -> Option:
    kind, *notes = get_args(annotation)
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
        kind = get_args(kind)[0] if hasattr(kind, "__metadata__") else kind
    return Option(kind, default, notes[-1], next((note for note in notes if isinstance(note, Range)), None))


OPTIONS = {field.name: _option(field.type, field.default) for field in fields(Options)}
RANGES = {name: option.range for name, option in OPTIONS.items() if option.range}
