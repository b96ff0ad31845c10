"""Files that four real ranks wrote, each for itself."""

import shutil
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp

import tensorgraft as tg
from support.command import error_of, run, run_json
from support.ranks import Model, assert_opens_as, save_on_ranks

pytestmark = pytest.mark.filterwarnings("ignore::tensorgraft.errors.Note")
RANK = "model_world_size_4_rank_{}.pt"
SHARD = "shard-0000{}-model-0000{}-of-00002.safetensors"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fsdp")
    save_on_ranks("fsdp", 4, folder)
    return folder


def without(folder, *globs):
    return shutil.copytree(folder, "run", ignore=shutil.ignore_patterns(*globs))


@pytest.mark.parametrize(
    "layout", ["fsdp2", "hybrid", "tp", "fsdp1", "safetensors", "tp-safetensors"]
)
def test_the_ranks_open_as_the_model_before_it_was_cut(runs, layout):
    is_tied = layout in ("fsdp2", "hybrid")
    assert_opens_as(runs / layout, Model(is_tied).state_dict())
    assert ("tied to" in run("ls", runs / layout).stdout) == is_tied


def test_files_of_other_names_may_hold_more_than_the_model(runs):
    assert_opens_as(runs / "nested", {f"model.{k}": v for k, v in Model().state_dict().items()})
    assert "no tensors, 'epoch'" in run("convert", runs / "nested", "out.safetensors").stderr
    model = Model()
    model.up.reset_parameters()
    tg.restore(model, tg.open(runs / "nested").root("model"))
    assert model.up.weight.equal(Model().up.weight)


@pytest.mark.parametrize(
    ("layout", "file"),
    [
        ("fsdp2", RANK.format(3)),
        ("hybrid", RANK.format(0)),
        ("fsdp1", RANK.format(1)),
        ("nested", "ckpt-rank03.pth"),
        ("safetensors", SHARD.format(2, 1)),
        ("tp-safetensors", "shard-00004-model-00001-of-00001.safetensors"),
    ],
)
def test_a_missing_rank_is_named(runs, layout, file):
    assert f"missing: '{file}'" in error_of("ls", without(runs / layout, file))


def test_what_the_other_ranks_replicate_can_be_salvaged(runs):
    run("convert", without(runs / "hybrid", RANK.format(3)), "out.pt", "--salvage", code=(0, 1))
    torch.testing.assert_close(dict(torch.load("out.pt")), dict(Model().state_dict()))


@pytest.mark.parametrize("gone", ["shard-00004-*", "shard-0000[34]-*", SHARD.format(4, 1)])
def test_safetensors_without_their_last_ranks_are_not_taken_for_a_smaller_model(runs, gone):
    report = run_json("convert", without(runs / "safetensors", gone), "out.pt", code=1)
    assert [check["kind"] for check in report["checks"]] == ["piece"]
    assert "Look for 'shard-0000" in report["checks"][0]["message"]


@pytest.mark.parametrize(
    "file",
    [f"fsdp2/{RANK.format(0)}", f"fsdp1/{RANK.format(0)}", f"safetensors/{SHARD.format(1, 1)}"],
)
def test_one_file_is_not_passed_off_as_the_model(runs, file):
    assert "For that, give the folder that has all files" in run("ls", runs / file).stderr
    report = run_json("convert", runs / file, "out.npz", code=1)
    assert [check["kind"] for check in report["checks"]] == ["piece"]


@pytest.mark.parametrize(("layout", "name"), [("partial", "Partial"), ("flat", "LOCAL_STATE_DICT")])
def test_what_is_no_plain_piece_is_refused_by_name(runs, layout, name):
    assert name in error_of("ls", runs / layout)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("by_rank", [False, True])
def test_what_one_process_writes_with_torch_s_safetensors_writer_is_whole(by_rank):
    state = Model(is_tied=False).state_dict()
    dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter("run", save_distributed=by_rank))
    run("convert", "run", "out.pt")
    assert_opens_as("out.pt", state)


def test_plain_tensors_by_rank_are_not_guessed_at():
    for rank in "01":
        torch.save({"w": torch.ones(2)}, f"model_rank_{rank}.pt")
    assert "whether they are pieces or copies" in error_of("ls", ".")


def test_verl_s_config_comes_along(runs):
    step = Path(shutil.copytree(runs / "fsdp2", "run/global_step_5/actor"))
    (step / "huggingface").mkdir()
    (step / "huggingface/config.json").write_text('{"model_type": "own"}')
    Path("run/latest_checkpointed_iteration.txt").write_text("5")
    run("convert", "run", "out/")
    assert Path("out/config.json").exists() and tg.diff("out", step).equal
