"""Strip Project Gutenberg's header, licence and credits, in each form they have had since 1992."""

import itertools
import re
import warnings
from collections.abc import Iterator

_MARKER = re.compile(
    r"""^[ \t]*+(?:
        # A long title wraps, so the closing stars may lie on a later line.
        (?P<start>\*{3}[ ]*START[ ]OF[ ]TH(?:E|IS)[ ](?:COPYRIGHTED[ ])?PROJECT[ ]GUTENBERG
            (?:[^*\n]*(?:\n[^*\n]+){0,2}\*{3})?)
      | (?P<end>(?:\*+[ ]*)?(?:The[ ])?(?-i:E)nd[ ]of[ ]
            (?:th(?:e|is)[ ])?(?:COPYRIGHTED[ ])?Project[ ]Gutenberg)
      | (?P<small_print>[* ]*START[* ]*THE[ ]SMALL[ ]PRINT!)
      | (?P<small_print_end>[* ]*END[* ]*THE[ ]SMALL[ ]PRINT! | \*SMALL[ ]PRINT!(?=.*\*END\*))
    ).*""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_HEADER_LINE = re.compile(r"^.*Project Gutenberg", re.IGNORECASE | re.MULTILINE)
_TITLE_PREFIX = re.compile(r"\A\s*(?:The )?Project Gutenberg(?:'s)? E-?(?:text|book) of ", re.IGNORECASE)
_NOTE = re.compile(
    r"project\s+gutenberg|distributed\s+proofread|e-?text transcriber"
    r"|\A\W*(?:original )?transcriber\W?s?\W? note",
    re.IGNORECASE,
)
_CREDIT = re.compile(
    r"\A\W*(?:(?:produced|prepared|transcribed|scanned|digiti[sz]ed|proofread|html version)"
    r"(?: and \w+)? (?:by|from)\b|note:\s*\Z)|\be-?(?:text|book)s?\b|\bascii\b|public\s+domain|\w@\w+\.\w",
    re.IGNORECASE,
)
# How a licence opens, and what a header's paragraphs say, for a file whose markers were cut away.
_LICENCE_OPENING = re.compile(
    r"^[* ]*(?:Updated editions will replace|This file should be named \S+ or"
    r"|START: FULL LICEN[CS]E|THE FULL PROJECT GUTENBERG\S* LICEN[CS]E"
    r"|Section 1\.\s+General Terms of Use[\w\s]{0,30}Project\s+Gutenberg)",
    re.IGNORECASE | re.MULTILINE,
)
_HEADER_PARAGRAPH = re.compile(
    r"\A\s*(?:(?:Title|Author|Editor|Translator|Illustrator|Language|Credits|Character set encoding"
    r"|(?:Release|Posting) Date|Last Updated):|This e-?book is for the use of)",
    re.IGNORECASE,
)
_OPENS_WITH_NAME = re.compile(r"\A\W*(?:(?:The|A) )?Project Gutenberg.{0,80}\b(?:e-?text|e-?book|by)\b", re.I)
_BLANK_LINES = re.compile(r"\n(?:[ \t]*\n)+")

_LONGEST_HEADER = 20_000  # characters
_LONGEST_NOTE = 2_000  # characters
_FRONT_PARAGRAPHS = 8  # how far into a book its credits may lie
_USUAL_BOILERPLATE = 30_000  # characters; header and licence together come to about 20,000
_HEADER_PARAGRAPHS = 12


def book_text(text: str, name: str) -> str:
    """`text` without Project Gutenberg's boilerplate, with a notice wherever the cut is in doubt."""
    if not re.search("gutenberg|small print!", text, re.IGNORECASE):
        return text
    markers = list(_MARKER.finditer(text))
    marked = _with_missing_markers(text, markers)
    body = strip_boilerplate(marked)
    lost = len(text) - len(body)
    is_unclosed = bool(markers and markers[-1]["start"])
    if lost > len(text) / 2 or lost > max(_USUAL_BOILERPLATE, len(text) / 10):
        doubt = f"lost {lost / len(text):.0%} of its text as Gutenberg boilerplate"
    elif marked != text or is_unclosed or (body == text and _OPENS_WITH_NAME.match(text)):
        doubt = "lacks Project Gutenberg's START or END line, so some boilerplate may remain"
    else:
        return body
    warnings.warn(f"{name} {doubt}; `gpt-keras prepare --show` prints what is kept", stacklevel=1)
    return body


def _with_missing_markers(text: str, markers: list[re.Match[str]]) -> str:
    """Put an END line before a licence that has none, and a START line after such a header."""
    openers = [marker for marker in markers if marker["start"] or marker["small_print_end"]]
    has_title = bool(_TITLE_PREFIX.match(text))
    book_start = openers[-1].end() if openers else 0
    has_end = any(marker["end"] and marker.start() >= book_start for marker in markers)
    licence = None if has_end else _LICENCE_OPENING.search(text, book_start)
    if licence and (markers or has_title or licence.start() > _LONGEST_NOTE):
        text = f"{text[: licence.start()]}\n*** END OF THE PROJECT GUTENBERG EBOOK ***\n"
    if has_title and not openers:
        title, *paragraphs = _BLANK_LINES.split(text.lstrip(), maxsplit=_HEADER_PARAGRAPHS)
        header = list(itertools.takewhile(_HEADER_PARAGRAPH.match, paragraphs[:-1]))
        if header:
            return "\n\n".join(["*** START OF THE PROJECT GUTENBERG EBOOK ***", *paragraphs[len(header) :]])
    return text


def strip_boilerplate(text: str) -> str:
    """The book, or books, in a Project Gutenberg file. Any other text comes back as it is."""
    markers = list(_MARKER.finditer(text))
    # An end without stars may be an ordinary sentence, so it counts only under a Gutenberg title.
    has_sure_marker = any(not marker["end"] or "*" in marker["end"] for marker in markers)
    if not has_sure_marker and not (markers and _TITLE_PREFIX.match(text)):
        return text
    # With its small print at the back, a file has nothing that opens the book.
    bodies = list(_bodies(text, markers)) or [text[: markers[0].start()]]
    return "\n\n".join(map(_without_credits, bodies))


def _bodies(text: str, markers: list[re.Match[str]]) -> Iterator[str]:
    """The stretches between markers that hold a book."""
    ended = False
    for opener, closer in zip(markers, [*markers[1:], None], strict=True):
        ended = ended or bool(opener["end"])
        if not (opener["start"] or opener["small_print_end"]):
            continue
        body = text[opener.end() : closer.start() if closer else None]
        if opener["start"] or (closer and closer["end"]):
            yield body
        elif closer is None:
            if len(body.strip()) > (_LONGEST_NOTE if ended else 0):
                yield body
        elif len(body) > _LONGEST_HEADER:
            # An early book has no end marker, so in a joined file it runs into the next one's header.
            header = _HEADER_LINE.search(body, len(body) - _LONGEST_HEADER)
            yield body[: header.start() if header else None]


def _without_credits(body: str) -> str:
    paragraphs = _BLANK_LINES.split(_TITLE_PREFIX.sub("", body).strip("\n"))
    return "\n\n".join(text for index, text in enumerate(paragraphs) if not _is_credit(text, index))


def _is_credit(paragraph: str, index: int) -> bool:
    """A transcriber's note may stand anywhere, but "Produced by" is a credit only near the front."""
    if len(paragraph) > _LONGEST_NOTE:
        return False
    return bool(_NOTE.search(paragraph) or (index < _FRONT_PARAGRAPHS and _CREDIT.search(paragraph)))
