"""Folders as trainers leave them."""

from pathlib import Path

import pytest
import torch

from support.command import error_of, run


def write(*files):
    """Each file has one tensor, which is named after its path."""
    for file in files:
        name, _, text = file.partition("=")
        path = Path("run", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode()) if text else torch.save({name: torch.ones(1)}, path)


@pytest.mark.parametrize(
    ("files", "opened", "reason"),
    [
        ("checkpoint-9/m.pt checkpoint-10/m.pt training_args.bin", 1, "the newest of 2 steps"),
        ("step_2/model/m.pt step_2/optim/m.pt step_1/model/m.pt", 0, "which has the model"),
        ("global_step1/m.pt global_step2/m.pt latest=global_step1\r\n", 0, "the file latest names"),
        ("release/m.pt iter_0000001/m.pt latest_checkpointed_iteration.txt=release", 0, "names"),
        ("final.pt checkpoint-1/m.pt", 0, ""),
    ],
)
def test_a_run_opens_its_model_and_says_which(files, opened, reason):
    write(*files.split(" "))
    done = run("ls", "run")
    assert done.stdout.split()[0] == files.split(" ")[opened] and reason in done.stderr


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("step_1/m.pt epoch_2/m.pt", "Give the path of one: 'epoch_2', 'step_1'"),
        ("actor/m.pt critic/m.pt", "Give the path of one: 'actor', 'critic'"),
        ("fold_1/m.pt fold_2/m.pt", "holds no checkpoint"),
        ("step_1/m.pt latest=step_2", "names the step 'step_2', which is not in its folder"),
        ("step_1/m.pt latest=../run/step_1", "which is not in its folder"),
        ("step_1/m.pt step_2/rng_state.pth", "step_2: the directory holds no checkpoint"),
    ],
)
def test_an_unclear_run_is_not_guessed_at(files, message):
    write(*files.split())
    assert message in error_of("ls", "run")
