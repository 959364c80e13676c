"""The client that docs/eight-bits.md shows, as a script that writes its tokens one by one."""

import re
from pathlib import Path


def script(length: int) -> str:
    """To be run in the folder that holds the export, `small`."""
    page = (Path(__file__).parent.parent / "docs/eight-bits.md").read_text("utf-8")
    (client,) = re.findall(r"```python\n(import json.*?)\nprint\(", page, re.DOTALL)
    return client + f"\nfor token in write('The potato', 'outer space', {length}): print(token, flush=True)"
