"""A stream's first token, and a very short stream, do not wait for a compilation."""

from decoding import About, Topic, generate_text, stream_text
from decoding.engine.token_step import advance


def test_a_stream_starts_uncompiled_and_gives_the_compiled_text(make_model, programs_of):
    def is_compiled():
        return any(key[0] is advance for _, key in programs_of(model))

    model, options = make_model(layers=1), {"steer": [About("war"), Topic(["moon"])], "seed": 1}
    short = "".join(stream_text(model, "The potato", length=4, **options))
    pieces = stream_text(model, "The potato", length=20, **options)
    first = next(pieces)
    assert not is_compiled()
    long = first + "".join(pieces)
    assert is_compiled()
    assert [short, long] == [generate_text(model, "The potato", length=n, **options) for n in (4, 20)]
