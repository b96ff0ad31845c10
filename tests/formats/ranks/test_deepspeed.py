"""Checkpoints that DeepSpeed itself wrote on three ranks."""

import shutil
from pathlib import Path

import pytest
import torch

import tensorgraft as tg
from support.command import error_of, run, run_json
from support.ranks import Model, assert_opens_as, save_on_ranks

pytestmark = pytest.mark.filterwarnings("ignore::tensorgraft.errors.Note")
OPTIMIZER = "bf16_zero_pp_rank_{}_mp_rank_00_optim_states.pt"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deepspeed")
    save_on_ranks("zero", 3, folder)
    return folder


def step_of(runs, stage):
    return Path(shutil.copytree(runs / f"zero{stage}/global_step1", "step"))


@pytest.mark.parametrize("stage", range(4))
def test_a_run_opens_with_its_masters_and_its_frozen_and_shared_parameters(runs, stage):
    wanted = torch.load(runs / f"zero{stage}.pt")
    assert wanted["embed.weight"].dtype == (torch.float32 if stage else torch.bfloat16)
    assert_opens_as(runs / f"zero{stage}", wanted)
    listed = run_json("ls", runs / f"zero{stage}/global_step1")["tensors"]
    assert [tensor["name"] for tensor in listed] == list(wanted)
    assert "tied to" in run("ls", runs / f"zero{stage}", "head.weight").stdout


def test_a_float32_run_with_nothing_frozen_or_shared(runs):
    assert_opens_as(runs / "plain", Model(is_tied=False).state_dict())


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize("rank", [0, 2])
def test_a_missing_rank_is_named(runs, stage, rank):
    (step_of(runs, stage) / OPTIMIZER.format(rank)).unlink()
    assert f"1 of its 3 ranks is missing: '{OPTIMIZER.format(rank)}'" in error_of("ls", "step")


def test_a_rank_of_another_run_is_named(runs):
    step = step_of(runs, 2)
    shutil.copy(step / OPTIMIZER.format(0), step / OPTIMIZER.format(3))
    assert "rank_3_mp_rank_00_optim_states.pt' is left from another" in error_of("ls", step)


def test_without_its_optimizer_files_only_a_stage_below_3_has_a_model(runs):
    for stage in (2, 3):
        shutil.rmtree("step", ignore_errors=True)
        for file in step_of(runs, stage).glob("*optim*"):
            file.unlink()
        done = run("ls", "step", code=0 if stage == 2 else 2)
        assert ("may be rounded" if stage == 2 else "which are missing") in done.stderr


@pytest.mark.parametrize("file", [OPTIMIZER.format(1), "zero_pp_rank_0_mp_rank_00_model_states.pt"])
def test_one_file_is_not_passed_off_as_the_model(runs, file):
    path = runs / "zero3/global_step1" / file
    assert "one rank's file of a DeepSpeed checkpoint" in run("ls", path).stderr
    report = run_json("convert", path, "out.safetensors", code=1)
    assert [check["kind"] for check in report["checks"]] == ["piece"]


@pytest.mark.parametrize(
    ("file", "kind"),
    [
        ("mp_rank_01_model_states.pt", "tensor"),
        ("layer_01-model_00-model_states.pt", "pipeline"),
        ("layer_0_expert_1_mp_rank_00_model_states.pt", "expert"),
    ],
)
def test_other_parallelism_is_refused_by_name(runs, file, kind):
    (step_of(runs, 2) / file).touch()
    assert f"used {kind} parallelism" in error_of("ls", "step")


def test_the_first_tensor_rank_alone_is_no_model():
    torch.save({"module": {"w": torch.ones(2)}, "mp_world_size": 2}, "mp_rank_00_model_states.pt")
    assert "tensor or pipeline parallelism" in error_of("ls", ".")
    report = run_json("convert", "mp_rank_00_model_states.pt", "out.npz", code=1)
    assert [check["kind"] for check in report["checks"]] == ["piece"]


def test_the_folder_of_a_trainer_becomes_a_model_folder(runs):
    step = Path(shutil.copytree(runs / "zero3", "run/checkpoint-10"))
    (step / "config.json").write_text('{"model_type": "own"}')
    torch.save({"seed": torch.ones(1)}, step / "rng_state_0.pth")
    run("convert", "run", "out/")
    assert sorted(file.name for file in Path("out").iterdir()) == [
        "config.json",
        "model.safetensors",
    ]
    assert tg.diff("out", runs / "zero3").equal
