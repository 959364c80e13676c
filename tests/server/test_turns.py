"""How requests share the model. The tests take the scheduler's turns themselves, and count them."""

import gc
import weakref

import pytest

from decoding import About, generate_text
from decoding.engine.batch import Batch
from decoding.engine.events import Event
from decoding.engine.job import Job
from decoding.engine.row import Row
from decoding.server.channel import Channel, Usage
from decoding.server.fields import read_request
from decoding.server.scheduler import LONE_PIECE, PIECE, Scheduler
from decoding.server.work import TURN_MEMORIES, Work
from gpt_keras.backends.pages import PagePool
from gpt_keras.backends.passes import Passes

SMALL = {"prompt": "It was", "max_tokens": 5, "seed": 1}
ENDLESS = {"prompt": "The war", "max_tokens": 2048, "min_length": 2048, "seed": 0}
LONG = [5 + number % 300 for number in range(900)]
SCORED = {"prompt": LONG, "echo": True, "logprobs": 1, "max_tokens": 0}


@pytest.fixture(scope="module")
def model(make_model):
    return make_model(context=1024)


class Turns:
    """A scheduler of its own, with a record of each piece's size and each writing turn's rows."""

    def __init__(self, model):
        self.model, self.pieces, self.written = model, [], []
        self.batch = batch = Batch(PagePool(model.config, 2**15), Passes(model), 4096)
        self.scheduler = Scheduler(batch, room=2**30)
        read, write = batch.read, batch.write
        batch.read = lambda *args: self.pieces.append(read(*args)) or self.pieces[-1]
        batch.write = lambda rows: self.written.append([row.job for row in rows]) or write(rows)

    def send(self, fields):
        asked, heard = read_request(fields, is_chat=False), []
        job = Job(self.model, [About(wish.text) for wish in asked.wishes], asked.settings)
        channel = Channel(heard.extend)
        channel.heard, channel.work = heard, Work(job, asked)
        self.scheduler.submit(channel.work, channel)
        return channel

    def take(self, count):
        for _ in range(count):
            self.scheduler.take_turn()

    def until_answered(self, channel):
        """How many turns that takes."""
        for count in range(1, 500):
            self.take(1)
            if channel.is_closed:
                return count
        pytest.fail("it was never answered")


@pytest.fixture
def turns(model):
    return Turns(model)


def text_of(channel):
    assert isinstance(channel.heard[-1], Usage), channel.heard[-1]
    return "".join(update.text for update in channel.heard if isinstance(update, Event))


@pytest.fixture(scope="module")
def small_text(model):
    return generate_text(model, "It was", length=5, seed=1)


def test_no_request_holds_every_row(turns, small_text):
    alone = turns.until_answered(turns.send(SMALL))
    assert alone == 1 + 5
    for _ in range(3):
        turns.send(ENDLESS | {"n": 16})
    turns.take(4)
    assert turns.until_answered(small := turns.send(SMALL)) == alone and text_of(small) == small_text
    assert max(map(len, turns.written)) == TURN_MEMORIES


def test_more_requests_than_a_turn_holds_go_round(turns):
    sent = [turns.send(ENDLESS | {"about": [f"a {n}" for n in range(8)]}) for _ in range(3)]
    while not turns.written or any(channel.work.unread_tokens for channel in sent):
        turns.take(1)
    turns.written.clear()
    turns.take(6)
    assert [turns.written.count([channel.work.job]) for channel in sent] == [2, 2, 2]


@pytest.mark.parametrize(
    "long", [{"prompt": LONG, "about": [f"a {n}" for n in range(8)]}, SCORED], ids=["read", "scored"]
)
def test_a_small_request_passes_a_long_reading(turns, small_text, long):
    slow = turns.send(long)
    turns.take(2)
    assert turns.pieces == [LONE_PIECE] * 2
    turns.pieces.clear()
    assert turns.until_answered(small := turns.send(SMALL)) <= 1 + 5 + 1
    assert text_of(small) == small_text and not slow.heard
    assert max(turns.pieces) <= PIECE and turns.written == [[small.work.job]] * 5


def test_a_stream_has_four_turns_after_each_piece_that_is_read_or_scored_beside_it(turns):
    turns.send(ENDLESS)
    turns.take(3)
    turns.pieces.clear(), turns.written.clear()
    turns.until_answered(scored := turns.send(SCORED))
    assert len(scored.heard[0].tokens) == 899 and scored.heard[-1] == Usage(900, 0, 0)
    assert max(turns.pieces) == PIECE and len(turns.written) == 4 * turns.pieces.count(PIECE) == 4 * 28


def test_the_shorter_reading_goes_first(turns):
    longer, shorter = (turns.send({"prompt": ids, "max_tokens": 1}) for ids in (LONG, LONG[1:400]))
    assert turns.until_answered(shorter) == 1 + 4 + 1 and not longer.is_closed


def test_memory_bounds_the_choices_under_way_and_one_request_leaves_half_of_it(turns, small_text):
    first = turns.send(ENDLESS | {"n": 16})
    turns.scheduler.room = 4 * first.work.choice_bytes
    turns.take(2)
    others = [turns.send(ENDLESS) for _ in range(2)]
    small = turns.send(SMALL)
    turns.take(8)
    assert [len(channel.work.ready_rows) for channel in (first, *others)] == [2, 1, 1] and not small.heard

    others[0].close(Usage(0, 0, 0))
    turns.until_answered(small)
    assert text_of(small) == small_text


def test_a_request_that_is_dropped_gives_back_its_pages(turns):
    leaving = turns.send(ENDLESS | {"search": 2})
    turns.take(3)
    page = weakref.ref(leaving.work.ready_rows[1].memories[0].pages[-1])
    leaving.close(Usage(0, 0, 0))
    gc.disable()  # Pages must be free at once, and not when the collector comes by.
    try:
        turns.take(1)
    finally:
        gc.enable()
    assert page() is None and not turns.scheduler.requests


def fail(*_):
    raise RuntimeError("a bug")


@pytest.mark.parametrize("place", ["batch.read", "batch.write", "scheduler._next_readers"])
def test_an_error_anywhere_in_a_turn_fails_its_requests_and_the_server_goes_on(
    turns, small_text, place, capsys
):
    owner, name = place.split(".")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(getattr(turns, owner), name, fail)
        turns.until_answered(doomed := turns.send(SMALL))
    assert doomed.heard[-1].status == 500 and "RuntimeError: a bug" in capsys.readouterr().err
    turns.until_answered(later := turns.send(SMALL))
    assert text_of(later) == small_text


def test_a_row_that_fails_takes_no_other_request_with_it(turns, small_text, monkeypatch):
    def add(row, *args, add=Row.add):
        return (fail if row.opening.prompt == "Doomed" else add)(row, *args)

    monkeypatch.setattr(Row, "add", add)
    doomed, small = turns.send({"prompt": "Doomed", "n": 2}), turns.send(SMALL)
    turns.until_answered(small)
    assert doomed.heard[-1].status == 500 and text_of(small) == small_text and not turns.batch.errors


def test_only_the_end_of_a_huge_prompt_is_tokenized(turns, model, monkeypatch):
    sizes, kind, huge = [], type(model.tokenizer), "The army went to war. " * 45_000

    def encode(tokenizer, text, encode=kind.encode):
        sizes.append(len(text))
        return encode(tokenizer, text)

    monkeypatch.setattr(kind, "encode", encode)
    turns.send({"prompt": huge, "echo": True})
    with pytest.raises(ValueError, match="990,000 characters; with echo and logprobs the limit is 16,384"):
        turns.send(SCORED | {"prompt": huge})
    assert 0 < max(sizes) < 20_000


def test_chores_wait_until_no_request_is_under_way():
    scheduler, seen = Scheduler(None, 0), []

    def chores():
        seen.append("chore")
        scheduler.stop()
        yield

    def take_turn():
        seen.append("turn")
        if len(seen) == 2:
            scheduler.requests.clear()

    scheduler.chores, scheduler.take_turn = chores(), take_turn
    scheduler.submit("a request", None)
    scheduler.run()
    assert seen == ["turn", "turn", "chore"]
