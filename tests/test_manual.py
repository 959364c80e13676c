"""The documented commands and snippets, and the notebooks, with a tiny model in place of each real one."""

import importlib
import io
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import matplotlib
import pytest

import gpt_keras
from data.download import SAMPLE
from decoding import Sample
from decoding.steering import shipped
from gpt_keras.adapters import Head, ValueShift
from gpt_keras.formats import hub
from gpt_keras.tokenizers import Tokenizer
from gpt_keras_common.script import COMMANDS

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
# Appended, so that they override the page's: less work, in a few compiled shapes.
BRIEF = {
    "decoding.generate": "--length 4 --batch_size 1",
    "decoding.evaluate": "--length 4 --batch_size 1 --num_samples 1 --prompts prompts.txt",
    "training.finetune": "--steps 1 --context 16 --sample_length 0",
    "training.perplexity": "--context 16",
    "training.control": "--steps 1",
}
LABELS = {"good": "positive", "bad": "negative"}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def stand_ins(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped")
    classes = ["positive", "negative", "very_positive", "very_negative", "neutral"]
    head = Head.for_model(tiny_model, classes=classes, width=32)
    head.kernel.assign(tiny_model.embedding.tokens.numpy()[1:6].T)
    head.write(folder / "heads/sentiment.tiny.keras")
    for name in ("positive", "negative", "space"):
        ValueShift.for_model(tiny_model, depth=2, width=32, tokens=9).write(
            folder / f"controls/{name}.tiny.keras"
        )
    return folder


@pytest.fixture(autouse=True)
def workplace(tiny_model, tiny_model_path, stand_ins, tmp_path, monkeypatch):
    def load(name="gpt2", **options):
        # A name gives the one model whose programs are compiled already, unless it is for training.
        return real(name, **options) if Path(name).exists() or "dropout" in options else tiny_model

    real, weights = gpt_keras.load, tiny_model.get_weights()
    monkeypatch.setattr(gpt_keras, "load", load)
    monkeypatch.setattr(hub, "download", lambda *_: tiny_model_path)
    monkeypatch.setattr(Tokenizer, "chat_template", "{{ messages[-1].content }}")
    monkeypatch.setattr(shipped, "_HERE", stand_ins)
    monkeypatch.setattr("data.download.starter_books", lambda: [SAMPLE])
    monkeypatch.setattr("training.fitting.examples.COUNT", 8)
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n"))
    monkeypatch.chdir(tmp_path)
    Path("books").mkdir()
    shutil.copy(SAMPLE, "books/alice30.txt")
    shutil.copy(SAMPLE, "examples.txt")
    Path("prompts.txt").write_text("The lake\nThe war\n")
    Path("theirs.jsonl").write_text('{"text": "A star."}\n{"text": "A war."}\n')
    rows = [f"A {word} day {n},{label}" for n in range(9) for word, label in LABELS.items()]
    Path("reviews.csv").write_text("\n".join(["text,label", *rows]))
    matplotlib.use("agg")
    yield
    tiny_model.set_weights(weights)  # A snippet may have trained it.


def run_command(line):
    words = shlex.split(line, comments=True)
    module, flags = (words[2], words[3:]) if words[0] == "python" else (COMMANDS[words[1]], words[2:])
    if "--resume" not in flags:
        flags += BRIEF.get(module, "").split()
    if "--require" in flags:
        flags += ["--length", "40"]
    if module == "decoding.evaluate":
        flags += ["--out", f"evaluation-{len(list(Path().iterdir()))}"]
    if "runs/books" in flags and module == "decoding.export":
        Path("runs/books").mkdir(parents=True)
        gpt_keras.load().save("runs/books/model.keras")
    importlib.import_module(module).main(flags)


@pytest.mark.real  # For the judges.
@pytest.mark.parametrize("page", [page for page in PAGES if page != "docs/figures.md"])
def test_a_pages_commands_and_snippets_run(page):
    names, ran = {"gpt_keras": gpt_keras, "keras": importlib.import_module("keras")}, 0
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S):
        if language == "python":
            exec(block, names)
        elif "TF_CONFIG" not in block and "./run" not in block:  # Other machines, and the gate's own set-up.
            for line in block.splitlines():
                run_command(line)
        ran += 1
    assert ran


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", (ROOT / page).read_text("utf-8")):
        assert ((ROOT / page).parent / target).exists(), target


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_has_saved_pictures(path):
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    names = {}
    for cell in cells:
        exec("".join(cell["source"]), names)
    assert any("image/png" in output.get("data", {}) for cell in cells for output in cell["outputs"])
    if "coloured" in names:
        ids = names["model"].tokenizer.encode("<script>")
        fields = {"seed": 0, "index": 0, "finish_reason": "length", "log_probs": [], "pushes": [1] * len(ids)}
        page = names["coloured"](Sample(prompt="<b>", text="<script>", token_ids=ids, **fields))
        assert re.sub("</?(p|span)[^>]*>", "", page) == "&lt;b&gt;&lt;script&gt;"
