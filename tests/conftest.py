import gc
import os
import signal
import weakref
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Test processes run side by side, one to a core.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Quick to compile and slow to run, which suits short tests.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
)
# Under a background job, the commands that tests start would inherit an ignored Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
PROSE = (
    "The potato and the army went to war. A soldier saw the moon, a star and a planet in orbit. "
    "It was a wonderful day in the village, and then a terrible night. She said that he is good, not bad. "
)


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that the test processes finish together."""
    slowest = ("test_manual.py", "test_finetune.py", "test_pplm.py", "test_as_shipped.py", "test_export.py")
    items.sort(key=lambda item: item.path.name not in slowest)


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPT_KERAS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", str(ROOT))
        yield


@pytest.fixture(scope="session", autouse=True)
def _xla_function():
    """A model's programs run as plain graphs, except in tests marked `xla` and in new processes.

    The product for a few rows is compiled once for all models, so it always runs under XLA.
    """
    import gpt_keras.backends.xla  # noqa: F401
    from tests import plain_graphs

    plain_graphs.everywhere()
    gc.freeze()  # Searching TensorFlow's own objects again and again is a good part of tracing's time.
    gc.set_threshold(50_000)
    return plain_graphs.xla_function, weakref.WeakKeyDictionary()


@pytest.fixture(autouse=True)
def _xla_if_marked(request, monkeypatch, _xla_function):
    if request.node.get_closest_marker("xla"):
        monkeypatch.setattr("tensorflow.function", _xla_function[0])
        # Not the plain graphs that an unmarked test may have left for the same model.
        monkeypatch.setattr("gpt_keras.backends.passes._programs", _xla_function[1])


@pytest.fixture
def grappler():
    """TensorFlow's graph optimizer, which users have on and the other tests leave off."""
    import tensorflow as tf

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})
    yield
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})


@pytest.fixture(scope="session")
def programs_of():
    """The programs that are kept for a model: a new one means that something was traced."""
    from gpt_keras.backends import passes

    return lambda model: set(passes._programs.get(model, ()))


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture(scope="session")
def tiny_tokenizer():
    import tokenizers

    from gpt_keras.tokenizers import END_OF_TEXT, BPETokenizer

    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator([PROSE] * 2, 400, show_progress=False, special_tokens=[END_OF_TEXT])
    return BPETokenizer(bpe.to_str().encode())


@pytest.fixture(scope="session")
def make_model(tiny_tokenizer):
    """Untrained, with weights large enough that the context decides what comes next. It seldom ends."""
    import keras

    import gpt_keras

    def make(seed=0, dtype=None, **changes):
        keras.utils.set_random_seed(seed)
        shape = {"context": 64, "width": 32, "layers": 2, "heads": 2} | changes
        config = gpt_keras.Config(vocab_size=tiny_tokenizer.vocab_size, **shape)
        model = gpt_keras.Transformer(config, tiny_tokenizer, stddev=0.25, dtype=dtype)
        model.embedding.tokens.value[tiny_tokenizer.end_id].assign([0.0] * config.width)
        return model

    return make


@pytest.fixture(scope="session")
def tiny_model(make_model):
    return make_model()


@pytest.fixture(scope="session")
def tiny_llama(make_model):
    """With all that the later families changed, and attention that is wider than the model."""
    layers = {"rms_norm": True, "gated_mlp": True, "activation": "silu", "mlp_bias": False}
    attention = {"heads": 4, "kv_heads": 2, "head_width": 12, "qk_norm": True, "rotary_base": 1000.0}
    biases = {"qkv_bias": False, "attention_output_bias": False}
    model = make_model(tied_output=False, **layers, **attention, **biases)
    model.output_matrix.value[model.tokenizer.end_id].assign([0.0] * model.config.width)
    return model


@pytest.fixture(scope="session")
def tiny_model_path(tiny_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.keras"
    tiny_model.save(path)
    return path


@pytest.fixture(scope="session")
def gpt2():
    import gpt_keras

    return gpt_keras.load("gpt2")


@pytest.fixture(scope="session")
def make_head(tmp_path_factory):
    """A head's file, whose two classes are the embeddings of two words."""
    import numpy as np

    from gpt_keras.adapters import Head

    def make(model, words=("terrible", "wonderful")):
        head = Head.for_model(model, classes=["negative", "positive"], width=model.config.width)
        ids = [model.tokenizer.encode(f" {word}")[0] for word in words]
        head.set_weights([model.embedding.tokens.numpy()[ids].T, np.zeros(2)])
        path = tmp_path_factory.mktemp("head") / "head.keras"
        head.write(path)
        return path

    return make


@pytest.fixture(scope="session")
def tiny_head_path(make_head, tiny_model):
    return make_head(tiny_model)


@pytest.fixture
def refusal(capsys):
    """Run a command that must fail, and return its one line."""

    def run(main, *argv):
        with pytest.raises(SystemExit) as stopped:
            main([str(arg) for arg in argv])
        out, err = capsys.readouterr()
        assert stopped.value.code and not out and len(err.splitlines()) == 1, err
        return err

    return run
