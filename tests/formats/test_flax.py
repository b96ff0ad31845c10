"""Flax's msgpack files. Real Flax writes the inputs, and loads and runs the grafts."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from support.command import error_of, listing, run, run_json
from support.jax_judge import expected, found, run_in_jax

WEIGHTS = ["embed/embedding", "head/bias", "head/kernel", "hidden/bias", "hidden/kernel"]
# An array's header, and then its bytes: float32 [1], of the value 1.
ARRAY = b"\xc7\x11\x01\x93\x91\x01\xa7float32\xc4\x04\x00\x00\x80\x3f"


class TorchNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(10, 4)
        self.hidden = torch.nn.Linear(4, 6)
        self.head = torch.nn.Linear(6, 3)

    def forward(self, ids):
        return self.head(self.hidden(self.embed(ids).sum(1)).relu())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flax")
    run_in_jax("flax_files", folder)
    return folder


@pytest.fixture(scope="module")
def judged(files):
    """What Flax computes from each graft, and as `torch` what the torch source computes."""
    with contextlib.chdir(files):
        torch.save((net := TorchNet()).state_dict(), "net.pt")
        for source, target, output, *flags in [
            ["old.msgpack", "same.msgpack", "resumed.msgpack", "--resume"],
            ["old.msgpack", "grown.msgpack", "grown-graft.msgpack", "--resize", "*"],
            ["net.pt", "params.msgpack", "from-torch.msgpack", "--auto"],
            ["old.msgpack", "folder", "folder-graft", "--auto"],
            ["old.msgpack", "shards", "shards-graft/", "--auto"],
        ]:
            run("graft", source, "--into", target, "-o", output, *flags)
        run_in_jax("flax_files", files, "judge")
        results = dict(np.load("judged.npz"))
    return results | {"torch": net(torch.tensor(results["ids"])).detach().numpy()}


def roles(path):
    return {
        name: (one.get("role", "weight"), one.get("variable"), one.get("slot"))
        for name, one in listing(path).items()
    }


@pytest.mark.parametrize(
    "name", ["mixed.msgpack", "chunked.msgpack", "old.msgpack", "folder", "shards", "run"]
)
def test_reads_what_flax_wrote(files, name):
    assert found(files / name) == expected(files / name)


def test_other_leaves_are_shown_and_left_out_with_a_note(files):
    assert "0.5" in run("show", files / "mixed.msgpack", "rate").stdout
    notes = run("convert", files / "mixed.msgpack", "out.pt", "--drop", "int4").stderr
    assert "'epoch', 'losses', 'rate', 'title', 'words'" in notes
    assert "none" not in notes


def test_a_repeated_name_gets_a_number(files):
    shapes = {name: one["shape"] for name, one in listing(files / "twice.msgpack").items()}
    assert shapes == {"a/b": [1], "a/b#2": [2]}


def test_a_run_opens_its_newest_step_even_if_that_is_damaged(files):
    shutil.copytree(files / "run", "run")
    shutil.copy("run/checkpoint_9", "run/checkpoint_tmp")
    assert "checkpoint_10, the newest of 2 steps" in run("ls", "run").stderr
    Path("run/checkpoint_10").write_bytes(b"")
    assert "checkpoint_10: the file is empty" in error_of("ls", "run")


def test_settings_in_msgpack_are_no_checkpoint_of_a_folder(files):
    shutil.copy(files / "chunked.msgpack", "model.bin")
    Path("settings.msgpack").write_bytes(b"\x81\xa5width\x04")
    assert found(".") == expected(files / "chunked.msgpack")


@pytest.mark.parametrize(
    "name, kinds, counters",
    [
        ("old", ["0/mu", "0/nu"], ["0/count"]),
        ("sgd", ["0/trace"], []),
        ("chain", ["1/0/mu", "1/0/nu", "2/ema"], ["1/0/count", "1/2/count", "2/count"]),
        ("injected", ["inner_state/0/mu", "inner_state/0/nu"], ["count", "hyperparams/b1"]),
        ("accumulated", ["inner_opt_state/0/sum_of_squares", "acc_grads"], ["mini_step"]),
    ],
)
def test_optax_state_is_linked_to_its_weights(files, name, kinds, counters):
    found_roles = roles(files / f"{name}.msgpack")
    assert {name: facts for name, facts in found_roles.items() if facts[0] == "slot"} == {
        f"opt_state/{kind}/{weight}": ("slot", f"params/{weight}", kind)
        for kind in kinds
        for weight in WEIGHTS
    }
    assert all(found_roles[f"opt_state/{counter}"][0] == "optimizer" for counter in counters)
    run("convert", files / f"{name}.msgpack", "out.safetensors", "--drop-optimizer")
    assert listing("out.safetensors").keys() - {"step"} == {f"params/{w}" for w in WEIGHTS}


def test_each_optimizer_and_average_finds_its_own_weights(files):
    found_roles = roles(files / "pair.msgpack")
    assert found_roles["g_opt/0/trace/w"] == ("slot", "g_params/w", "0/trace")
    assert found_roles["optimizer/state/param_states/w/m"] == ("slot", "optimizer/target/w", "m")
    assert found_roles["ema_params/w"] == ("weight", "params/w", "ema_params")


def test_layers_with_the_names_of_slots_are_weights(files):
    assert set(roles(files / "lookalikes.msgpack").values()) == {("weight", None, None)}


def test_roles_outlive_a_conversion(files):
    run("convert", files / "old.msgpack", "out.safetensors")
    assert roles("out.safetensors") == roles(files / "old.msgpack")
    assert roles("out.safetensors")["step"][0] == "step"


def test_the_weights_of_a_train_state_are_found_if_one_node_has_them_all(files):
    assert "--root params" in run("ls", files / "old.msgpack").stderr
    assert "--root" not in run("ls", files / "stats.msgpack").stderr


@pytest.mark.parametrize("graft", ["grown", "folder", "shards"])
def test_a_graft_keeps_the_outputs(judged, graft):
    np.testing.assert_allclose(judged[graft], judged["old"], atol=1e-5)


def test_a_torch_source_goes_into_flax(judged):
    np.testing.assert_allclose(judged["from_torch"], judged["torch"], atol=1e-5)


def test_slots_grow_with_their_weights(judged):
    assert judged["old_mu"].any()
    np.testing.assert_array_equal(judged["grown_mu"], np.pad(judged["old_mu"], [(0, 0), (0, 3)]))


def test_a_resumed_run_goes_on_as_the_old_one_would(judged):
    assert judged["steps"].tolist() == [2, 2, 0]
    np.testing.assert_array_equal(judged["resumed"], judged["continued"])


@pytest.mark.parametrize("folder", ["folder", "shards"])
def test_a_graft_into_a_model_folder_is_such_a_folder(files, judged, folder):
    names = lambda path: sorted(file.name for file in path.iterdir())  # noqa: E731
    assert names(files / f"{folder}-graft") == names(files / folder)


def test_a_graft_replaces_the_flax_weights_of_a_folder_and_no_others(files):
    shutil.copytree(files / "shards", "out")
    words = ["graft", files / "params.msgpack", "--into", files / "folder", "-o", "out", "--force"]
    run(*words)
    assert [file.name for file in Path("out").glob("flax*")] == ["flax_model.msgpack"]
    run("convert", files / "params.msgpack", "out/model.safetensors")
    done = run(*words, code=1)
    assert "would still open as that" in done.stdout + done.stderr


def test_a_graft_of_a_file_into_itself_has_the_same_bytes(files):
    target = files / "mixed.msgpack"
    run("graft", target, "--into", target, "-o", "out/")
    assert Path("out/mixed.msgpack").read_bytes() == target.read_bytes()


def test_what_cannot_be_written_is_refused(files):
    shards = files / "shards"
    assert "needs a folder" in error_of("graft", shards, "--into", shards, "-o", "out.msgpack")
    assert "is gone" in error_of("convert", files / "old.msgpack", "o.msgpack", "--drop", "step")


def test_a_truncated_file_is_salvaged_without_half_an_array(files):
    Path("m.msgpack").write_bytes((files / "grown.msgpack").read_bytes()[:-200])
    assert "truncated" in error_of("ls", "m.msgpack")
    assert not run_json("verify", "m.msgpack", code=1)["ok"]
    run("convert", "m.msgpack", "out.safetensors", "--salvage", code=(0, 1))
    whole, rescued = found(files / "grown.msgpack"), found("out.safetensors")
    assert "params/head/kernel" in rescued
    assert rescued.items() < whole.items()


@pytest.mark.parametrize(
    "rest, message",
    [
        (ARRAY + b"\0", "the tree ends before the file"),
        (ARRAY.replace(b"\x91\x01", b"\x91\x02"), "float32 [2] is stored in 4 bytes"),
        (b"\x91" * 999 + ARRAY, "nested too deeply"),
        (b"\x81\xda\x1f\x00" + b"k" * 0x1F00 + b"\xdc\x10\x00" + ARRAY * 0x1000, "far more room"),
        (b"\xaf" + b"PLACEHOLDER://w", "Give its folder"),
        (b"\x81\xa7kvstore\x81\xa6driver\xa4file", "T5X"),
    ],
    ids=["surplus", "size", "depth", "names", "orbax", "t5x"],
)
def test_bad_trees_are_named(rest, message):
    Path("m.msgpack").write_bytes(b"\x82\xa1a" + ARRAY + b"\xa1b" + rest)
    assert message in error_of("ls", "m.msgpack")
