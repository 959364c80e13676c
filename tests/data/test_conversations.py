"""From a file of conversations to the batches that a model learns from."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpt_keras
from data import prepare
from data.batches import cut_rows, ordered_batches, shuffled_batches
from data.books import Book, read_books
from data.conversations import Conversation
from data.corpus import corpus_in_memory, read_corpus
from data.corpus_cache import open_corpus
from data.split import split_corpus
from gpt_keras.chat import PLAIN_TEMPLATE
from gpt_keras.formats.hugging_face import write_checkpoint
from gpt_keras.formats.pretrained import load_tokenizer
from training import finetune, perplexity
from training.run.loop import Run
from training.run.run_folder import RunFolder
from training.run.run_settings import Settings

FIXTURES = Path(__file__).parents[1] / "fixtures"
PAIRS = [("Who went to war?", "The army."), ('A "star", or\nthe moon?', "A star 🐈"), ("Is it bad?", "No.")]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' %}{% generation %}{{ m.content }}<|eot|>"
    "{% endgeneration %}{% else %}{{ m.content }}<|eot|>{% endif %}{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def talk(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(contents)]


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_table(records, cell=json.dumps):
    rows = [[v if isinstance(v, str) else cell(v) for v in record.values()] for record in records]
    csv.writer(text := io.StringIO(), delimiter=";").writerows([["Notes"], list(records[0]), *rows])
    return text.getvalue()


def saved(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8", newline="")
    return folder / name


def chats(folder, conversations):
    return saved(folder, "chats.jsonl", as_lines({"messages": each} for each in conversations))


def read(*files, **options):
    return [each.messages for book in read_books(list(files), **options) for each in book.conversations]


FORMS = {
    "messages": lambda q, a: {"messages": talk(q, a), "source": "notes from the workshop"},
    "ShareGPT": lambda q, a: {
        "id": "x",
        "conversations": [{"from": "human", "value": q}, {"From": "GPT", "Value": a}],
    },
    "Alpaca": lambda q, a: {"Instruction": q, "Input": "", "Output": a, "text": f"### {q} {a}"},
    "input alone": lambda q, a: {"input": q, "output": a},
    "completion": lambda q, a: {"prompt": q, "completion": a},
    "listed completion": lambda q, a: {"prompt": talk(q), "completion": talk(q, a)[1:]},
}
FILES = {
    "a.jsonl": as_lines,
    "a.txt": as_lines,
    "a.json": lambda records: json.dumps({"data": records}, indent=1),
    "a.csv": as_table,
    "pandas.csv": lambda records: as_table(records, repr),
    "numpy.csv": lambda records: as_table(records, lambda cell: str(np.array(cell))),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_messages_even_among_books(tmp_path, form, name):
    file = saved(tmp_path, name, FILES[name]([FORMS[form](*pair) for pair in PAIRS]))
    assert read(file, saved(tmp_path, "book.txt", "A tale.")) == [talk(*pair) for pair in PAIRS]


def test_a_file_of_one_conversation_is_not_a_list_of_texts(tmp_path):
    assert read(chats(tmp_path, [talk("Who?", "Me.")])) == [talk("Who?", "Me.")]


def test_a_system_field_an_input_and_a_numbers_answer_are_kept(tmp_path):
    record = {"system": "Be brief.", "instruction": "Subtract.", "input": "2, 2", "output": 0}
    expected = [{"role": "system", "content": "Be brief."}, *talk("Subtract.\n\n2, 2", "0")]
    assert read(saved(tmp_path, "a.jsonl", as_lines([record]))) == [expected]


def test_plain_texts_stay_plain(tmp_path):
    [book] = read_books([saved(tmp_path, "a.jsonl", '{"prompt": "Who?", "completion": "Me."}')], "auto", "2")
    assert (book.texts, book.conversations) == (["Me."], [])
    with pytest.warns(UserWarning, match="took the texts from column 'messages'"):
        [book] = read_books([saved(tmp_path, "sms.csv", "messages\nSee you at six\nI am late\n")])
    assert (book.texts, book.conversations) == (["See you at six", "I am late"], [])


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"text": "A tale."}, "missing or empty"),
        ({"instruction": "Who?", "output": " "}, "missing or empty"),
        ({"messages": talk("Who?")}, "no answer"),
        ({"messages": talk("Who?", "")}, "message 2 is empty"),
        ({"messages": talk(" ", "Me.")}, "message 1 is empty"),
        ({"messages": talk("Who?", None)}, "message 2 needs"),
        ({"messages": [*talk("Who?", "Me."), {"role": "tool", "content": "7"}]}, "the role 'tool'"),
    ],
)
def test_a_row_that_cannot_be_read_is_named(tmp_path, tiny_tokenizer, record, cause):
    file = saved(tmp_path, "a.jsonl", as_lines([{"messages": talk("Who?", "Me.")}, record]))
    with pytest.raises(ValueError, match=f"a.jsonl, line 2: .*{cause}"):
        open_corpus([file], tiny_tokenizer)


def test_messages_in_an_unknown_form_do_not_leave_another_field_to_be_trained_on(tmp_path):
    record = {"messages": [{"speaker": "A", "said": "Who?"}], "source": "notes from the workshop"}
    with pytest.raises(ValueError, match="a.jsonl, line 1: expected"):
        read(saved(tmp_path, "a.jsonl", as_lines([record] * 2)))


@pytest.mark.parametrize("template", [TEMPLATE, None])
def test_a_runs_batches_have_the_ids_and_the_mask_of_transformers(make_model, tmp_path, template):
    model = make_model(context=256, layers=1).with_tokens(["<|eot|>"])
    model.tokenizer = model.tokenizer.with_chat_template(template)
    (tmp_path / "model").mkdir()
    write_checkpoint(model, tmp_path / "model")
    peer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(tmp_path / "model")
    conversations = [
        talk(*PAIRS[0], *PAIRS[1], "And?"),
        talk("Why? " * 35, "So."),
        *(talk(*p) for p in PAIRS),
    ]
    settings = Settings(model=str(tmp_path / "model"), data=(chats(tmp_path, conversations),))
    run = Run(settings, RunFolder(tmp_path / "run"))

    expected = []
    for messages in conversations:
        options = {"chat_template": template or PLAIN_TEMPLATE, "return_assistant_tokens_mask": True}
        theirs = peer.apply_chat_template(messages, **options)
        expected.append((theirs["input_ids"], theirs["assistant_masks"][1:]))
    assert 128 < run.rows.context == len(expected[1][1])
    batches = [
        *shuffled_batches(run.rows, 1, 0).take(len(run.rows)),
        *ordered_batches(run.validation_rows, 1),
    ]
    ours = []
    for batch in batches:
        inputs, targets, mask = (part.numpy()[0].tolist() for part in batch)
        length = len(np.trim_zeros(targets, "b"))
        assert inputs[1:length] == targets[: length - 1] and not any(mask[length:])
        ours.append((inputs[:1] + targets[:length], mask[:length]))
    assert sorted(ours) == sorted(expected)


@pytest.mark.filterwarnings("ignore:.*overlapping rows")
@given(st.lists(st.integers(1, 25), min_size=2, max_size=6), st.integers(1, 40))
def test_each_answer_is_learned_once_after_what_leads_up_to_it(tiny_tokenizer, sizes, context):
    conversation = Conversation("here", talk(*(" ".join(map(str, range(size))) for size in sizes)))
    ids, is_answer = conversation.encode(tiny_tokenizer)
    corpus = corpus_in_memory([Book("a", ["x"], [conversation])], tiny_tokenizer)
    rows, places = cut_rows(corpus, [(0, len(ids))], context), []
    for row, start in enumerate(rows.starts_R):
        [inputs], _, [mask] = rows.batch([row], 1)
        learned = np.flatnonzero(mask)
        assert inputs[: learned[-1] + 1].tolist() == ids[start - 1 : start + learned[-1]]
        assert start == 1 or learned[0] >= context // 2
        places += list(start + learned)
    assert places == list(np.flatnonzero(is_answer)) and rows.token_count == len(places)


def test_a_book_beside_conversations_is_learned_whole(tmp_path, tiny_tokenizer):
    files = [chats(tmp_path, [talk("Who?", "Me.")]), saved(tmp_path, "book.txt", "The war.\n\nA star.")]
    corpus = open_corpus(files, tiny_tokenizer)
    _, targets, mask = cut_rows(corpus, [(0, len(corpus.tokens))], 64).batch(range(3), 3)
    learned = [tiny_tokenizer.decode(row[kept > 0]) for row, kept in zip(targets, mask, strict=True)]
    assert learned == [" Me.<|endoftext|>", "The war.\n\n", "A star."]


def test_one_conversation_is_too_few_to_validate_on(tmp_path, tiny_tokenizer):
    with pytest.raises(ValueError, match="too few conversations"):
        split_corpus(open_corpus([chats(tmp_path, [talk("Who?", "Me.")])], tiny_tokenizer))


def test_show_marks_what_is_learned(tmp_path, tiny_model_path, capsys):
    prepare.main([str(chats(tmp_path, [talk("Who?", "🐈")])), "--show", "--model", str(tiny_model_path)])
    assert capsys.readouterr().out == "<|endoftext|>User: Who?\nAssistant:⟦ 🐈<|endoftext|>⟧\n\n"


def test_a_base_model_is_saved_with_the_plain_template_and_scored_as_it_validated(
    tmp_path, tiny_model_path, capsys
):
    data, out = str(chats(tmp_path, [talk("Who?", "The army.")] * 4)), str(tmp_path / "run")
    flags = ["--lora", "2", "--steps", "1", "--sample_length", "0", "--out", out]
    finetune.main(["--model", str(tiny_model_path), "--data", data, *flags])
    assert "--chat" in capsys.readouterr().out
    assert gpt_keras.load(out).tokenizer.chat_template == PLAIN_TEMPLATE
    perplexity.main(["--model", out, "--data", data, "--held_out"])
    with open(f"{out}/metrics.csv") as metrics:
        best = min(float(row["validation_perplexity"]) for row in csv.DictReader(metrics))
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(best, rel=1e-3)


def test_the_cache_is_not_shared_between_templates(tmp_path, tiny_tokenizer):
    file = chats(tmp_path, [talk("Who?", "Me.")])
    for template in (PLAIN_TEMPLATE, PLAIN_TEMPLATE.replace("capitalize", "upper")):
        tokenizer = tiny_tokenizer.with_chat_template(template)
        ids, _ = tokenizer.encode_conversation(talk("Who?", "Me."))
        assert open_corpus([file], tokenizer).tokens.tolist() == ids


def test_a_stored_corpus_of_version_2_opens_only_whole_and_with_its_template(tmp_path):
    tokenizer = load_tokenizer(FIXTURES / "checkpoint-v1" / "checkpoints" / "step-000000001")
    corpus = read_corpus(FIXTURES / "corpus-v2", tokenizer)
    _, targets, mask = cut_rows(corpus, [(0, len(corpus.tokens))], 64).batch([0, 1], 2)
    end = tokenizer.name_of(tokenizer.end_id)
    assert tokenizer.decode(targets[mask > 0]) == f" The bell.{end} In the fog.{end}"
    with pytest.raises(ValueError, match="another chat template"):
        read_corpus(FIXTURES / "corpus-v2", tokenizer.with_chat_template(TEMPLATE))
    folder = shutil.copytree(FIXTURES / "corpus-v2", tmp_path / "corpus")
    (folder / "prompts.bin").unlink()
    with pytest.raises(ValueError, match="damaged"):
        read_corpus(folder, tokenizer)


def test_typed_start_and_end_markers_come_once(tiny_tokenizer):
    tokenizer = tiny_tokenizer.with_tokens(["<|in|>", "<|out|>"])
    start, end = tokenizer.id_of("<|in|>"), tokenizer.id_of("<|out|>")
    book = Book("a", ["<|in|>The war<|out|>", "<|in|><|out|>"])
    corpus = corpus_in_memory([book], tokenizer.with_markers(start, end))
    assert corpus.tokens.tolist() == [start, *tokenizer.encode("The war"), end]
