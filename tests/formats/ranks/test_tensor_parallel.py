import shutil
from pathlib import Path

import pytest

from support.command import error_of, run, run_json
from support.ranks import assert_opens_as
from support.tensor_parallel import MEGATRON_LAYER, write_megatron, write_meta

pytestmark = pytest.mark.filterwarnings("ignore::tensorgraft.errors.Note")


@pytest.mark.parametrize(
    ("ranks", "stages", "is_gated"),
    [
        (1, [[[0]]], True),
        (2, [[[0, 1]]], False),
        (2, [[[0]], [[1, 2]], [[3]]], True),
        (2, [[[0], [2]], [[1], [3]]], True),
    ],
)
def test_megatron_s_tensor_and_pipeline_ranks_are_joined(ranks, stages, is_gated):
    assert_opens_as("run", write_megatron(ranks, stages, is_gated=is_gated))


def test_a_missing_rank_of_megatron_is_named_and_one_alone_is_a_piece():
    write_megatron(2, [[[0]], [[1]]])
    shutil.rmtree("run/iter_0000007/mp_rank_01_001")
    assert "mp_rank_01_001/model_optim_rng.pt: this rank is missing" in error_of("ls", "run")
    one = "run/iter_0000007/mp_rank_00_000"
    assert "all folders mp_rank_*" in run("ls", one).stderr
    assert run_json("convert", one, "out.safetensors", code=1)["checks"][0]["kind"] == "piece"


def test_expert_ranks_are_refused_by_name():
    write_megatron(1, [[[0]]], expert_model_parallel_size=2)
    assert "expert parallelism" in error_of("ls", "run")


def test_a_tensor_that_is_cut_in_an_unknown_way_is_refused(monkeypatch):
    monkeypatch.setitem(MEGATRON_LAYER, "mixer.in_proj.weight", ([4, 4], 0))
    write_megatron(2, [[[0]]])
    assert "its name does not tell how it is cut" in error_of("ls", "run")


@pytest.mark.parametrize(("count", "token_axis", "key_heads"), [(1, 0, 4), (2, 1, 4), (4, 0, 2)])
def test_meta_s_files_are_joined(count, token_axis, key_heads):
    assert_opens_as(".", write_meta(count, token_axis, key_heads))


def test_meta_s_last_file_is_missed():
    write_meta(4)
    Path("consolidated.03.pth").unlink()
    assert "1 of its 4 ranks is missing: 'consolidated.03.pth'" in error_of("ls", ".")


@pytest.mark.parametrize("output", ["out.safetensors", "out.pt"])
def test_one_of_meta_s_files_is_not_passed_off_as_the_model(output):
    write_meta(2)
    Path("consolidated.01.pth").unlink()
    assert "consolidated.00.pth to consolidated.01.pth" in run("ls", ".").stderr
    assert run_json("convert", ".", output, code=1)["checks"][0]["kind"] == "piece"
    run("convert", "consolidated.00.pth", "narrow/consolidated.00.pth", "--cast", "bf16")
