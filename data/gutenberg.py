"""Strip Project Gutenberg's header, licence and credits, in each form they have had since 1992."""

import re
from collections.abc import Iterator

_MARKER = re.compile(
    r"""^[ \t]*(?:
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
_BLANK_LINES = re.compile(r"\n(?:[ \t]*\n)+")

_LONGEST_HEADER = 20_000  # characters
_LONGEST_NOTE = 2_000  # characters
_FRONT_PARAGRAPHS = 8  # how far into a book its credits may lie


def strip_boilerplate(text: str) -> str:
    """The book, or books, in a Project Gutenberg file. Any other text comes back as it is."""
    markers = list(_MARKER.finditer(text))
    mentions = [marker for marker in markers if marker["end"] and "*" not in marker["end"]]
    if len(mentions) == len(markers) and not (markers and _TITLE_PREFIX.match(text)):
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
    return "\n\n".join(
        paragraph
        for index, paragraph in enumerate(paragraphs)
        if len(paragraph) > _LONGEST_NOTE
        or not (_NOTE.search(paragraph) or (index < _FRONT_PARAGRAPHS and _CREDIT.search(paragraph)))
    )
