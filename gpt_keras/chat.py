"""A conversation as the text that an instruction-tuned model was trained on, laid out as transformers does.

The template comes from a checkpoint, so it runs in Jinja's sandbox, where it can reach nothing but the
messages, and only when a chat asks for it.
"""

import functools
import json
import re
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any, NoReturn

import jinja2
import jinja2.ext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gpt_keras.formats.keras_file import first_line

Messages = Sequence[Mapping[str, Any]]
Span = tuple[int, int]
ROLES = ("system", "user", "assistant")
MAX_CHARACTERS = 1_000_000
MAX_MESSAGES_TO_LEARN = 1_000  # To find an answer, all that comes before it is laid out again.

# For a base model. It needs no new token: an answer closes with the model's own end token.
PLAIN_TEMPLATE = r"""{{ bos_token }}{% for message in messages %}
{{ message.role | capitalize }}:{% if message.role == "assistant" %}
{% generation %} {{ message.content }}{{ eos_token }}{% endgeneration %}
{% else %} {{ message.content }}{% endif %}{{ "\n" }}{% endfor %}
{% if add_generation_prompt %}Assistant:{% endif %}"""

# These mark places in a laid-out text. Each is half of a surrogate pair, which no valid text holds.
CUT = "\ud800"  # The text is tokenized apart on either side, so a marker's name with this in it stays text.
_OPEN, _CLOSE = "\ud801", "\ud802"  # Around what a template's {% generation %} tag gives.
_UNFINISHED = "\ud803"  # The end of a message that the model is to go on with.


@dataclass(frozen=True)
class Layout:
    """A template, and what it must know of the vocabulary."""

    template: str
    named_tokens: Mapping[str, str]  # Such as {"eos_token": "</s>"}.
    markers: Collection[str]  # The names of the tokens that only the template may write.

    def prompt(self, messages: object, variables: Mapping[str, Any]) -> str:
        """The text up to where the assistant writes: a new turn, or the rest of its last message."""
        turns, variables = self._turns(messages), self._variables(variables)
        is_prefill = turns[-1]["role"] == "assistant" and not variables.get("add_generation_prompt")
        if not variables.pop("continue_final_message", is_prefill):
            return _untagged(self._render(turns, {"add_generation_prompt": True} | variables))

        last = turns[-1]
        holder, key = (last, "content") if isinstance(last["content"], str) else (last["content"][-1], "text")
        holder[key] += _UNFINISHED + " "
        text = _untagged(self._render(turns, variables | {"add_generation_prompt": False}))
        begun, found, rest = text.partition(_UNFINISHED)
        if not found:
            raise ValueError(
                "the model's chat template leaves out the last message, so it cannot be continued"
            )
        template_trims = not rest.startswith(" ")
        return begun.rstrip() if template_trims else begun

    def with_answers(
        self, messages: object, variables: Mapping[str, Any], end_names: Collection[str]
    ) -> tuple[str, list[Span]]:
        """The whole text, and where the assistant's answers lie in it, each with the marker that ends it."""
        turns = self._turns(messages)
        if len(turns) > MAX_MESSAGES_TO_LEARN:
            raise ValueError(f"the conversation passes the limit of {MAX_MESSAGES_TO_LEARN:,} messages")
        variables = self._variables(variables) | {"add_generation_prompt": False}
        text = self._render(turns, variables)
        spans = _tagged_spans(text) or self._untagged_spans(text, turns, variables, end_names)
        if not spans:
            raise ValueError(
                "the conversation has no answer from the assistant, so there is nothing to learn"
            )
        return _untagged(text), spans

    def _untagged_spans(
        self, text: str, turns: Messages, variables: dict[str, Any], end_names: Collection[str]
    ) -> list[Span]:
        """An answer begins where the prompt for it would end, and runs to the next end marker."""
        spans: list[Span] = []
        for number, turn in enumerate(turns):
            if turn["role"] != "assistant" or number == 0:
                continue
            prompt = self._render(turns[:number], variables | {"add_generation_prompt": True})
            start = len(prompt)
            # A prompt may open a thought, which past turns are shown without.
            if not text.startswith(prompt):
                if not text.startswith(self._render(turns[:number], variables)):
                    _cannot_find_answers("it lays out a turn differently once others follow")
                start = len(commonprefix([prompt, text]))
            end = any_of(end_names).search(text, start)
            if end is None or (spans and start < spans[-1][1]):
                _cannot_find_answers("it does not close each with an end token")
            spans.append((start, end.end()))
        return spans

    def _turns(self, messages: object) -> list[dict[str, Any]]:
        """A checked copy of the messages, in the form that the template reads."""
        if not isinstance(messages, list | tuple) or not messages:
            example = '[{"role": "user", "content": "Hello"}]'
            raise ValueError(f"messages must be a list such as {example}, got {messages!r:.60}")
        return [self._turn(message, f"message {number}") for number, message in enumerate(messages, 1)]

    def _turn(self, message: object, what: str) -> dict[str, Any]:
        if not isinstance(message, Mapping) or not _is_text(message.get("content")):
            raise ValueError(
                f"{what} needs a role, and as content a string or a list of text parts; got {message!r:.60}"
            )
        if (role := message.get("role")) not in ROLES:
            raise ValueError(f"{what} has the role {role!r:.30}, not one of {', '.join(ROLES)}")
        turn = self._as_text({key: value for key, value in message.items() if value is not None}, what)
        if isinstance(turn["content"], list):
            texts = [part["text"] for part in turn["content"]]
            if texts and self._reads_parts(role):
                texts[:-1] = map(_with_open_bracket_cut, texts[:-1])
                turn["content"] = [{"type": "text", "text": text} for text in texts]
            else:
                turn["content"] = " ".join(texts)  # As transformers' server joins them.
        return turn

    def _reads_parts(self, role: str) -> bool:
        """Most templates expect a string: they fail on a list, print it as Python does, or leave it out."""
        try:
            text = self._render([{"role": role, "content": [{"type": "text", "text": CUT}]}], {})
        except ValueError:
            return False
        return CUT in text

    def _variables(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if "messages" in given:
            raise ValueError("messages cannot also be one of the template's variables")
        return self._as_text(given, "a template variable")

    def _as_text(self, value: Any, what: str) -> Any:
        """A copy in which a marker's name stays text, so that nothing a user types can end the turn."""
        if isinstance(value, str):
            if re.search("[\ud800-\udfff]", value):
                raise ValueError(f"{what} is not valid Unicode")
            return self._marker.sub(lambda name: name[0][0] + CUT + name[0][1:], value)
        if isinstance(value, Mapping):
            return {self._as_text(key, what): self._as_text(item, what) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._as_text(item, what) for item in value]
        if value is None or isinstance(value, int | float):
            return value
        raise ValueError(f"{what} may hold only what JSON can, got {value!r:.60}")

    @functools.cached_property
    def _marker(self) -> re.Pattern[str]:
        return any_of(self.markers)

    def _render(self, turns: Messages, variables: Mapping[str, Any]) -> str:
        given = {"tools": None, "documents": None, **self.named_tokens, **variables, "messages": turns}
        pieces, size = [], 0
        try:
            for piece in _compiled(self.template).generate(given):
                pieces.append(piece)
                size += len(piece)
                if size > MAX_CHARACTERS:
                    _refuse(f"the conversation passes the limit of {MAX_CHARACTERS:,} characters")
        except Exception as error:
            raise ValueError(f"the model's chat template failed: {first_line(error)}") from error
        return "".join(pieces)


def turn_ends(template: str, markers: Collection[str]) -> list[str]:
    """The markers that stand right after a message's content. The template is read, and not run."""
    punctuation = r"(?:\W|\\n|trim|strip|endif|endgeneration){0,80}?"
    return re.findall(rf"\bcontent{punctuation}({any_of(markers).pattern})", template)


def any_of(names: Collection[str]) -> re.Pattern[str]:
    """Matches the longest of `names` that it can, and nothing if there are none."""
    return re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)")


def _is_text(content: object) -> bool:
    if isinstance(content, list | tuple):
        return all(isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in content)
    return isinstance(content, str)


def _with_open_bracket_cut(part: str) -> str:
    """A marker's name could begin in one part of a message and end in the next."""
    return re.sub(r"[<\[](?=[^\s<>\[\]]*\s*$)", rf"\g<0>{CUT}", part)


def _tagged_spans(text: str) -> list[Span]:
    """Where the tagged stretches lie once the tags are out: each earlier stretch had two."""
    stretches = re.finditer(f"{_OPEN}[^{_OPEN}{_CLOSE}]*{_CLOSE}", text)
    return [(found.start() - 2 * n, found.end() - 2 * n - 2) for n, found in enumerate(stretches)]


def _untagged(text: str) -> str:
    return text.replace(_OPEN, "").replace(_CLOSE, "")


def _cannot_find_answers(cause: str) -> NoReturn:
    raise ValueError(
        f"the answers cannot be found in the model's chat template, since {cause}; "
        "put {% generation %} and {% endgeneration %} around them"
    )


class _GenerationTag(jinja2.ext.Extension):
    """transformers' {% generation %} ... {% endgeneration %}, which encloses what the assistant writes."""

    tags = {"generation"}

    def parse(self, parser: Any) -> list[Any]:
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        opening, closing = (jinja2.nodes.Output([jinja2.nodes.Const(mark)]) for mark in (_OPEN, _CLOSE))
        return [opening, *body, closing]


class _Sandbox(ImmutableSandboxedEnvironment):
    """Templates have no use for these two operators, with which one line could fill the memory."""

    intercepted_binops = frozenset(["*", "**"])

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> NoReturn:
        _refuse(f"it uses {operator}, which is not allowed")


@functools.lru_cache(maxsize=4)
def _compiled(template: str) -> jinja2.Template:
    """With the settings and helpers that checkpoints' templates are written for."""
    extensions = [jinja2.ext.LoopControlExtension, _GenerationTag]
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    sandbox.globals |= {"raise_exception": _refuse, "strftime_now": time.strftime}
    sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    return sandbox.from_string(template)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
