"""The command from end to end. However a run is broken off, resuming must give the unbroken run."""

import csv
import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
import tensorflow as tf

import gpt_keras
from data.download import SAMPLE
from training import perplexity
from training.finetune import main
from training.run.loop import Run
from training.run.run_folder import RunFolder
from training.run.run_settings import Settings
from training.run.step import Stepper

ROOT = Path(__file__).parents[2]
PLAIN = "import tests.plain_graphs; tests.plain_graphs.everywhere()\n"


@pytest.fixture(scope="module")
def flags(make_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("base") / "base.keras"
    make_model(layers=1).save(path)  # Compiling takes most of these tests' time, and grows with the layers.
    options = "--steps 6 --validate_every 2 --context 16 --validation_tokens 64 --sample_length 0"
    return ["--model", str(path), "--data", str(SAMPLE), *options.split()]


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    main([*flags, "--lr", "0.01", "--out", str(out)])
    return out


@pytest.fixture
def fails(capsys):
    """Runs the command, which must fail, and gives what it wrote to stderr."""

    def run(*argv):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, argv)))
        assert stop.value.code
        return capsys.readouterr().err

    return run


@pytest.fixture
def spawn():
    """Starts the command in a new process, after some Python of the test's own."""
    processes = []

    def start(setup, argv, **environment):
        code = f"import os, signal\n{setup}\nfrom training.finetune import main\nmain()"
        command = [sys.executable, "-c", code, *map(str, argv)]
        processes.append(subprocess.Popen(command, cwd=ROOT, env=os.environ | environment))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def column(run, name):
    with (run / "metrics.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file) if row[name]]


def assert_same_run(run, expected, tolerance=0.0):
    for name in ("step", "loss", "rate", "validation_perplexity"):
        np.testing.assert_allclose(column(run, name), column(expected, name), rtol=tolerance)
    for ours, theirs in zip(
        gpt_keras.load(run).get_weights(), gpt_keras.load(expected).get_weights(), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def checkpoints(run):
    return sorted(int(path.name.removeprefix("step-")) for path in run.glob("checkpoints/step-*"))


def before_step(patch, number, action):
    update = Stepper.__call__

    def hooked(self, batch, step, rate):
        if step + 1 == number:
            action(self)
        return update(self, batch, step, rate)

    patch.setattr(Stepper, "__call__", hooked)


def test_a_run_learns_and_its_result_scores_as_it_said(unbroken, capsys):
    assert {path.name for path in unbroken.glob("[!.]*")} == {
        "run.json",
        "model.keras",
        "metrics.csv",
        "curves.png",
    }
    assert (unbroken / "curves.png").read_bytes().startswith(b"\x89PNG")
    scores = column(unbroken, "validation_perplexity")
    assert len(scores) == 4
    assert scores[-1] < scores[0]
    perplexity.main(
        ["--model", str(unbroken), "--data", str(SAMPLE), "--held_out", "--context=16", "--max_tokens=64"]
    )
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(scores[-1], rel=1e-3)


@pytest.mark.parametrize(
    ("extra", "scores", "best", "message"),
    [
        ([], [90, 50, 60, 70, 80], 1, "from 90.00 to 50.00 at step 1, and ended at 80.00"),
        (["--lora=2"], [90, 50, 60, 70, 80], 1, "from 90.00 to 50.00 at step 1, and ended at 80.00"),
        ([], [40, 50, 60, 70, 40], 0, "No step beat the validation perplexity of 40.00 at step 0"),
        (["--lora=2"], [40, 50, 60, 70, 80], 0, "No step beat the validation perplexity of 40.00 at step 0"),
    ],
)
def test_the_result_is_the_step_that_validated_best_even_after_a_resume(
    flags, tmp_path, monkeypatch, fails, capsys, extra, scores, best, message
):
    ids, logits, out = np.array([[5, 6, 7]]), {}, tmp_path / "run"

    def validate(run, step):
        logits[step] = run.model(ids)
        return scores[step]

    monkeypatch.setattr(Run, "_validate", validate)
    monkeypatch.setattr("training.run.loop.draw_curves", lambda *_: None)
    before_step(monkeypatch, 3, lambda _: signal.raise_signal(signal.SIGINT))
    notices = fails(*flags, *extra, "--steps=4", "--validate_every=1", "--lr=0.01", "--out", out)
    assert "The run reads 256 of the " in notices and checkpoints(out) == [best, 2, 3]
    left_by_a_kill = shutil.copytree(out / "checkpoints", tmp_path / "checkpoints")
    main(["--resume", "--out", str(out), "--sample_length=0"])
    printed = capsys.readouterr().out
    assert message in printed and f"the weights of step {best}" in printed
    result = gpt_keras.load(out)(ids)
    assert [step for step in logits if np.allclose(result, logits[step], atol=1e-4)] == [best]

    left_by_a_kill.rename(out / "checkpoints")
    main(["--resume", "--out", str(out)])
    assert not (out / "checkpoints").exists() and RunFolder(out).model.exists()


def test_ctrl_c_saves_and_a_full_disk_spoils_nothing(flags, unbroken, tmp_path, monkeypatch, fails):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        before_step(patch, 5, lambda _: signal.raise_signal(signal.SIGINT))
        assert "--resume --out runs" in fails(*flags, "--lr", "0.01")
    [out] = (tmp_path / "runs").iterdir()
    assert checkpoints(out) == [4, 5]

    def fill_disk(_, path):
        path.write_bytes(b"half a model")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(gpt_keras.Transformer, "save", fill_disk)
        assert "disk is full; the last good checkpoint is" in fails("--resume", "--sample_length=0")
    assert not (out / "model.keras").exists()
    main(["--resume", "--sample_length=0"])
    assert_same_run(out, unbroken)
    assert not RunFolder.fresh().path.exists()


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_resumes_after_a_kill_in_the_middle_of_a_save(flags, unbroken, tmp_path, spawn):
    setup = (
        "import numpy; save = numpy.savez\n"
        "numpy.savez = lambda path, *arrays: "
        "os.kill(os.getpid(), 9) if path.parent.name.endswith('4') else save(path, *arrays)"
    )
    argv = [*flags, "--lr", "0.01", "--out", str(tmp_path / "run")]
    assert spawn(PLAIN + setup, argv).wait() == -signal.SIGKILL
    assert checkpoints(tmp_path / "run") == [0, 2]
    main([*argv, "--resume"])
    assert_same_run(tmp_path / "run", unbroken)
    assert not (tmp_path / "run" / "checkpoints").exists()


def test_a_non_finite_loss_leaves_the_last_good_checkpoint(flags, tmp_path, monkeypatch, fails):
    def spoil(stepper):
        variable = stepper._model.trainable_variables[0]
        variable.assign(variable * np.nan)

    before_step(monkeypatch, 4, spoil)
    assert "not finite at step 4" in fails(*flags, "--out", tmp_path / "run")
    checkpoint = tmp_path / "run/checkpoints/step-000000002"
    assert all(np.isfinite(weights).all() for weights in gpt_keras.load(checkpoint).get_weights())


def test_running_out_of_memory_names_the_flags(flags, tmp_path, monkeypatch, fails):
    def exhaust(_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    before_step(monkeypatch, 1, exhaust)
    assert "out of memory: lower --batch_size" in fails(*flags, "--out", tmp_path / "run")
    monkeypatch.setattr(
        "psutil.virtual_memory", lambda: type("Memory", (), {"total": 10**9, "available": 10**9})
    )
    assert "a batch needs over" in fails(*flags, "--out", tmp_path / "other", "--batch_size", 65536)
    assert not (tmp_path / "other").exists()


def test_an_earlier_run_is_replaced_only_when_asked(flags, unbroken, tmp_path, fails, capsys):
    out = shutil.copytree(unbroken, tmp_path / "run")
    (out / "notes.txt").write_text("mine")
    assert "not empty" in fails(*flags, "--out", out)
    assert "would delete the model" in fails(*flags, "--out", out, "--overwrite", "--model", out)
    assert "nowhere" in fails(*flags, "--out", out, "--overwrite", "--data", "nowhere")
    assert "lr is 0.01, not 0.5" in fails("--out", out, "--resume", "--lr", 0.5)
    with RunFolder(out).locked():
        assert "another process" in fails(*flags, "--out", out, "--overwrite")
    main(["--out", str(out), "--resume"])
    assert "has finished" in capsys.readouterr().err
    assert_same_run(out, unbroken)

    onward = ["--model", str(unbroken), "--schedule", "decay", "--lr", "1e-3", "--steps", "3"]
    main([*flags, *onward, "--out", str(out), "--overwrite"])
    assert column(out, "validation_perplexity")[0] == column(unbroken, "validation_perplexity")[-1]
    assert column(out, "rate") == pytest.approx([1e-3, 1e-3, 1e-3 * (1 - 2**-0.5)])
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("--steps 0", "steps must be a whole number from 1"),
        ("--lr nan", "lr must be in (0, "),
        ("--epochs 1", "steps or epochs"),
        ("--schedule linear", "invalid choice"),
        ("--from_scratch", "--model or --from_scratch"),
        ("--vocab_size 500", "needs --from_scratch"),
        ("--context 65", "at most this model's 64"),
        ("--data nowhere", "nowhere"),
        ("--unwrap sometimes", "invalid choice"),
        ("--resume", "no run to resume"),
    ],
)
def test_bad_input_gets_one_line_and_no_folder(flags, tmp_path, fails, argv, message):
    [line] = fails(*flags, "--out", tmp_path / "run", *argv.split()).splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


def test_flags_are_checked_without_tensorflow():
    code = (
        "import training.finetune, training.perplexity, data.prepare\n"
        "import sys; sys.exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def test_with_no_data_and_no_mirror_a_new_model_learns_and_steers(tmp_path, monkeypatch, capsys, spawn):
    monkeypatch.setenv("GUTENBERG_MIRROR", f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("data.download._RETRY", 0)
    out = tmp_path / "run"
    options = (
        "--from_scratch tiny --vocab_size 600 --steps 40 --context 32 --layout paragraphs --sample_length 8"
    )
    main([*options.split(), "--out", str(out)])
    printed, notices = capsys.readouterr()
    assert "cannot reach the Gutenberg mirror" in notices
    assert "Once upon a time" in notices
    assert f"python -m decoding.generate --model {out}" in printed
    before, after = column(out, "validation_perplexity")
    assert after < before / 2 and gpt_keras.load(out).config.context == 32
    code = (
        "import sys, decoding, gpt_keras; model = gpt_keras.load(sys.argv[1])\n"
        "tell = lambda steer: decoding.generate_text(model, 'The', length=60, seed=0, steer=steer)\n"
        "plain, steered = tell([]), tell([decoding.Topic(['bell'])])\n"
        "assert steered.count('bell') > plain.count('bell'), (plain, steered)"
    )
    subprocess.run([sys.executable, "-c", PLAIN + code, out], cwd=ROOT, check=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pad_to_gives_each_row_the_next_multiple_as_its_width(flags, tmp_path):
    settings = Settings(model=flags[1], data=(SAMPLE,), layout="paragraphs", context=32, pad_to=5)
    rows = Run(settings, RunFolder(tmp_path)).rows
    widths = rows.widths(np.arange(len(rows)))
    assert {5, 32} <= set(widths) <= {5, 10, 15, 20, 25, 30, 32} and (widths - rows.lengths_R).max() < 5


@pytest.fixture(scope="module")
def one_device(flags, tmp_path_factory):
    """Flags whose result does not depend on the number of devices, and that result."""
    out = tmp_path_factory.mktemp("one_device")
    argv = [*flags, "--optimizer=sgd", "--lr=0.1", "--dropout=0", "--clip_norm=0.5", "--layout=paragraphs"]
    main([*argv, "--out", str(out)])
    return argv, out


def test_two_local_devices_equal_one(one_device, tmp_path, spawn, capfd):
    setup = (
        "import tensorflow as tf; tf.config.set_visible_devices([], 'GPU')\n"
        "cpu = tf.config.list_physical_devices('CPU')[0]\n"
        "tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)\n"
        "import training.run.devices; assert training.run.devices.choose_strategy().num_replicas_in_sync == 2"
    )
    argv, expected = one_device
    assert spawn(setup, [*argv, "--sample_length=4", "--out", tmp_path / "run"]).wait() == 0
    assert "Once upon a time" in capfd.readouterr().err
    assert_same_run(tmp_path / "run", expected, tolerance=1e-5)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_two_workers_equal_one_process_though_one_is_killed(one_device, tmp_path, spawn):
    argv, expected = one_device

    def start_workers(setups, *extra):
        cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
        return [
            spawn(
                PLAIN + setup,
                [*argv, "--out", tmp_path / "run", "--allow_public_address", *extra],
                TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
                no_proxy="127.0.0.1",
            )
            for index, setup in enumerate(setups)
        ]

    die_before_step_4 = (
        "from training.run.step import Stepper; update = Stepper.__call__\n"
        "Stepper.__call__ = lambda self, batch, step, rate: "
        "os.kill(os.getpid(), 9) if step == 3 else update(self, batch, step, rate)"
    )
    chief, other = start_workers(["", die_before_step_4])
    assert other.wait(timeout=600) == -signal.SIGKILL
    chief.kill()
    chief.wait()
    assert checkpoints(tmp_path / "run") == [0, 2]
    assert [worker.wait(timeout=600) for worker in start_workers(["", ""], "--resume")] == [0, 0]
    assert_same_run(tmp_path / "run", expected, tolerance=1e-5)


@pytest.mark.parametrize(
    ("address", "flag", "refused"),
    [
        ("203.0.114.1", [], True),
        ("2a00::1", [], True),
        ("203.0.114.1", ["--allow_public_address"], False),
        ("192.168.0.2", [], False),
        ("fe80::1%eth0", [], False),
    ],
)
def test_a_worker_with_a_public_address_needs_a_flag(monkeypatch, fails, flags, address, flag, refused):
    interfaces = {
        "eth0": [(psutil.AF_LINK, "00:11"), (socket.AF_INET6 if ":" in address else socket.AF_INET, address)]
    }
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    monkeypatch.setenv(
        "TF_CONFIG", '{"cluster": {"worker": ["localhost:1"]}, "task": {"type": "worker", "index": 0}}'
    )
    [line] = fails(*flags, *flag, "--data", "nowhere").splitlines()  # The path stops it before it listens.
    assert (f"public address {address}" if refused else "nowhere") in line


def test_a_malformed_cluster_gets_one_line(monkeypatch, fails, flags):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {}}')
    [line] = fails(*flags).splitlines()
    assert "TF_CONFIG must name" in line
