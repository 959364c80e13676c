import json
import shutil
from pathlib import Path

import pytest

from training.run import devices
from training.run.run_folder import RunFolder
from training.run.run_settings import Settings

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoint-v1"
STEP = "checkpoints/step-000000001"
DEAD = 999_999_999


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text('{"version": 1, "settings": {}}')


def files(folder):
    found = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    return found - {".lock"}


def overwrite(path, **settings):
    folder = RunFolder(path)
    folder.check_free(Settings(**settings), overwrite=True)
    with folder.locked():
        folder.begin(Settings(**settings))


@pytest.mark.parametrize(
    "name", ["model.keras", "metrics.csv", "curves.png", "run.json", ".lock", "checkpoints", f"{STEP}/x"]
)
def test_a_users_file_under_one_of_our_names_is_never_overwritten(tmp_path, name):
    write(tmp_path, name, "book.txt")
    with pytest.raises(FileExistsError, match="is in the way, and no run in this folder wrote it"):
        overwrite(tmp_path)
    assert (tmp_path / name).stat().st_size


def test_overwriting_deletes_the_earlier_run_and_what_it_left_and_nothing_else(tmp_path):
    run = shutil.copytree(FIXTURE, tmp_path / "run")
    users = {"base.keras", ".partial-notes", f".partial-{DEAD}-notes.txt", "checkpoints/.partial-mine/x"}
    users |= {"checkpoints/best/model.keras"}
    leftovers = [f".partial-{DEAD}-model.keras", f"checkpoints/.partial-{DEAD}-step-000000002/model.keras"]
    write(run, *users, *leftovers, "model.keras")
    for model in (run, run / "model.keras", run / STEP):
        with pytest.raises(ValueError, match="would delete the model"):
            overwrite(run, model=str(model))
    overwrite(run, model=str(run / "base.keras"))
    assert files(run) == {*users, "run.json"}


def test_a_users_files_among_the_checkpoints_stay(tmp_path):
    run = shutil.copytree(FIXTURE, tmp_path / "run")
    users = {f"{STEP}/notes.txt", "checkpoints/step-000000777/model.keras"}
    write(run, *users)
    with pytest.raises(FileExistsError, match="is in the way"):
        overwrite(run)
    RunFolder(run).clear_checkpoints()
    assert files(run) == {*users, "run.json"}


def test_an_evaluator_is_refused_as_a_task_and_left_out_of_the_workers_cluster(monkeypatch):
    def be(job, index):
        cluster = {"chief": ["localhost:1"], "worker": ["localhost:2"], "evaluator": ["localhost:3"]}
        monkeypatch.setenv(
            "TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})
        )

    be("evaluator", 0)
    with pytest.raises(ValueError, match="the task 'evaluator', but only a chief and workers train"):
        devices.worker_index()
    be("worker", 0)
    with pytest.warns(UserWarning, match="evaluator will not be used"):
        resolver = devices._training_cluster()
    assert (devices.worker_index(), resolver.cluster_spec().jobs) == (1, ["chief", "worker"])
