"""The names of a run's checkpoints and their files. Only what bears these names is ever deleted."""

from pathlib import Path

from gpt_keras_common.files import claim_partial, discard

MODEL = "model.keras"
LORA = "lora.keras"  # In place of the model.
OPTIMIZER = "optimizer.npz"
MANIFEST = "checkpoint.json"
STEP_PATTERN = "step-" + "[0-9]" * 9

_FILES = (MODEL, LORA, OPTIMIZER, MANIFEST)


def weights_name(lora: int | None) -> str:
    """The file that a run with this setting keeps its weights in."""
    return LORA if lora else MODEL


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}"


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("step-"))


def list_checkpoints(folder: Path) -> list[Path]:
    """The oldest first. A folder that merely has such a name is not a checkpoint."""
    steps = sorted(folder.glob(STEP_PATTERN))
    return [path for path in steps if (path / MANIFEST).exists() or (path / OPTIMIZER).exists()]


def remove_checkpoint(checkpoint: Path) -> None:
    """Anything that a user has put in its folder stays there."""
    if _added_files(checkpoint):
        for name in _FILES:
            (checkpoint / name).unlink(missing_ok=True)
    else:
        # Renamed first, so that a crash half way leaves no damaged checkpoint.
        discard(checkpoint.rename(claim_partial(checkpoint.parent, checkpoint.name)))


def obstacles(folder: Path) -> list[Path]:
    """What would still lie where new checkpoints go, after every checkpoint in `folder` was removed."""
    checkpoints = list_checkpoints(folder)
    others = [path for path in sorted(folder.glob(STEP_PATTERN)) if path not in checkpoints]
    return others + [file for checkpoint in checkpoints for file in _added_files(checkpoint)]


def _added_files(checkpoint: Path) -> list[Path]:
    return [file for file in checkpoint.iterdir() if file.name not in _FILES]
