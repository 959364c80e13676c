import pytest

from gpt_keras_common.checks import Range
from gpt_keras_common.commands import Parser, command


@command
def broken(argv):
    Parser("broken", None).parse_args(argv)
    raise ValueError("a\nfault")


def test_an_error_is_one_line_unless_a_traceback_is_asked_for(refusal):
    assert refusal(broken) == "error: a fault\n"
    with pytest.raises(ValueError, match="fault"):
        broken(["--traceback"])


@pytest.mark.parametrize("flag", ["--model", "-M", "--pretrained_model"])
def test_the_model_flag_has_the_authors_names(flag):
    parser = Parser("any", None)
    parser.add_model()
    assert (parser.parse_args([]).model, parser.parse_args([flag, "x"]).model) == ("gpt2", "x")


@pytest.mark.parametrize("value", [0, 1.5, "0.5", None, float("nan"), float("inf"), [1]])
def test_a_range_names_the_option_and_the_value(value):
    allowed = Range(0, 1, open_low=True)
    allowed.check("top_p", 1)
    with pytest.raises(ValueError, match=r"top_p must be in \(0, 1\], got "):
        allowed.check("top_p", value)
