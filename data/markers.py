"""Cut a text at typed start and end markers. The corpus puts the model's own tokens in their place."""

import re

_BARRED = r"<\|(?:(?:start|begin|end)[ _]?of[ _]?text|start|end|bos|eos|sos)\|>"
_SHORT = r"(?:<(?:bos|eos|sos|start|end)>|\[(?:bos|eos|sos)\])"
# A sentence or a program may mention a short marker, so it counts only at the edge of a line, or in a pair.
_FORMS = (_BARRED, rf"{_SHORT} ?{_SHORT}", rf"^{_SHORT}", rf"{_SHORT}(?=[ \t]*$)")
_MARKERS = re.compile(rf"(?:{'|'.join(_FORMS)}) ?", re.IGNORECASE | re.MULTILINE)
_ANY_MARKER = re.compile(r"[<\[](?i:\||/s>|[bes]os|start|end)")  # Far quicker to search a whole book for.
# HTML strikes text out with these, so they count only where they frame the whole text.
_S_MARKERS = re.compile(r"</?s> ?")


def split_at_markers(text: str) -> list[str]:
    """The stretches between markers, empty ones too. A text without markers comes back alone."""
    if not _ANY_MARKER.search(text):
        return [text]
    pieces = _MARKERS.split(text)
    if _is_framed_by_s(text):
        pieces = [part for piece in pieces for part in _S_MARKERS.split(piece)]
    return pieces


def _is_framed_by_s(text: str) -> bool:
    if "<s>" in text:
        return text.lstrip().startswith("<s>") and text.rstrip().endswith("</s>")
    return bool(re.search(r"</s>[ \t]*$", text, re.MULTILINE))
