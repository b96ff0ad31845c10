"""We write, and real torch reads."""

import argparse
import collections
import enum
import fractions
import resource
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from torch import nn

from support.command import error_of, listing, run
from support.torch_files import (
    DTYPES,
    described,
    listed,
    network,
    quantized_tensors,
    sample_of,
    sparse_tensors,
    tied_network,
    train,
    views,
)


def converted(tree, *edits, weights_only=True, **options):
    torch.save(tree, "in.pt", **options)
    run("convert", "in.pt", "out.pt", "--force", *edits)
    return torch.load("out.pt", weights_only=weights_only, mmap=True)


def trained():
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    train(model, optimizer, 3)
    return model, optimizer


def test_every_dtype_and_view():
    tensors = {str(dtype): sample_of(dtype) for dtype in DTYPES} | views()
    loaded = converted(tensors)
    assert list(described(loaded).items()) == list(described(tensors).items())


def test_from_another_format():
    tensors = {"b": torch.randn(2, 3).bfloat16(), "a.0": torch.arange(3)}
    safetensors.torch.save_file(tensors, "m.safetensors")
    run("convert", "m.safetensors", "m.pth")
    assert described(torch.load("m.pth", weights_only=True, mmap=True)) == described(tensors)


@pytest.mark.parametrize(
    "edit", [["--strip-prefix", "module."], ["--unwrap"], ["--root", "module"]]
)
def test_data_parallel_loads_strictly(edit):
    model, _ = trained()
    loaded = converted(nn.DataParallel(model).state_dict(), *edit)
    fresh = network(1)
    fresh.load_state_dict(loaded, strict=True)
    assert described(fresh.state_dict()) == described(model.state_dict())
    assert dict(loaded._metadata) == dict(model.state_dict()._metadata)


def test_metadata_follows_a_move_and_a_new_prefix():
    state = network().state_dict()
    loaded = converted(state, "--move", "body.1", "norm", "--rename-prefix", "", "net.")
    assert loaded._metadata["net.norm"] == {"version": 2}
    assert loaded._metadata["net.body.0"] == loaded._metadata["net"] == {"version": 1}
    assert not any(path.startswith(("body", "net.body.1")) for path in loaded._metadata)


def lightning(model, optimizer):
    return {
        "epoch": 3,
        "global_step": 30,
        "state_dict": nn.ModuleDict({"model": model}).state_dict(),
        "optimizer_states": [optimizer.state_dict()],
        "lr_schedulers": [{"last_epoch": 3}],
        "hyper_parameters": argparse.Namespace(lr=0.01, data=Path("data")),
    }


def test_training_resumes_to_the_same_loss_after_a_rename():
    model, optimizer = trained()
    tree = lightning(model, optimizer)
    edit = ["--rename-prefix", "state_dict.model.", "state_dict.net."]
    loaded = converted(tree, *edit, weights_only=False)
    assert list(loaded) == list(tree)
    assert loaded["hyper_parameters"] == tree["hyper_parameters"]

    fresh = nn.ModuleDict({"net": network(1)})
    fresh.load_state_dict(loaded["state_dict"], strict=True)
    resumed = torch.optim.Adam(fresh.parameters())
    resumed.load_state_dict(loaded["optimizer_states"][0])
    assert train(fresh.net, resumed, 4) == train(model, optimizer, 4)


STYLES = {
    "lightning": ("state_dict", "optimizer_states", lambda state: [state]),
    "timm": ("state_dict", "optimizer", lambda state: state),
    "mmcv": ("state_dict", "optimizer", lambda state: {"generator": state, "critic": state}),
    "fairseq": ("model", "last_optimizer_state", lambda state: state | {"loss_scale": 4.0}),
    "plain": ("model", "optimizer", lambda state: state),
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("has_slots", [True, False])
def test_root_and_drop_optimizer(style, has_slots):
    weights, key, wrap = STYLES[style]
    model, optimizer = trained()
    optimizer = optimizer if has_slots else torch.optim.SGD(model.parameters())
    tree = {"epoch": 3, weights: model.state_dict(), key: wrap(optimizer.state_dict()), "meta": {}}

    assert list(converted(tree, "--drop-optimizer")) == ["epoch", weights, "meta"]
    rooted = converted(tree, "--root", weights)
    assert list(described(rooted).items()) == list(described(model.state_dict()).items())
    network(1).load_state_dict(rooted, strict=True)
    assert rooted._metadata == model.state_dict()._metadata
    assert f"--root {weights}" in run("ls", "in.pt").stderr


def test_root_inside_a_state_dict_and_after_a_rename():
    model, optimizer = trained()
    for edits in (
        ["--root", "state_dict.model"],
        ["--move", "state_dict", "x", "--root", "x.model"],
    ):
        loaded = converted(lightning(model, optimizer), *edits)
        assert list(loaded) == list(model.state_dict())
        assert loaded._metadata == model.state_dict()._metadata


def test_a_renamed_tensor_goes_to_the_deepest_container_that_prefixes_it():
    one, two, three = torch.ones(1), torch.ones(2), torch.ones(3)
    tree = {"a": {"x": one, "n": 1, "b": {"y": two}}, "ema": {"z": three}, "epoch": 3}
    loaded = converted(tree, "--move", "a.b.y", "a.c.y", "--move", "ema.z", "a.b.z")
    assert list(loaded) == ["a", "epoch"]
    assert list(loaded["a"]) == ["x", "n", "c.y", "b"]
    assert loaded["a"]["b"]["z"].shape == (3,)
    loaded = converted(tree, "--strip-prefix", "a.")
    assert list(loaded) == ["x", "b.y", "a", "ema", "epoch"]
    assert loaded["a"] == {"n": 1}
    assert "another value" in error_of("convert", "in.pt", "x.pt", "--move", "a.x", "epoch")


def test_values_go_with_keep_and_not_with_drop():
    model, optimizer = trained()
    tree = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}
    assert list(converted(tree, "--keep", "model.head.*")) == ["model"]
    loaded = converted(tree, "--drop", "optimizer.*")
    assert loaded["epoch"] == 3
    assert loaded["optimizer"] == {"state": {}, "param_groups": tree["optimizer"]["param_groups"]}


def test_an_optimizer_moves_whole():
    model, optimizer = trained()
    loaded = converted({"optimizer": optimizer.state_dict()}, "--move", "optimizer", "opt")
    assert list(loaded) == ["opt"]
    torch.optim.Adam(model.parameters()).load_state_dict(loaded["opt"])


def test_lists_keep_their_indices():
    tree = [torch.ones(1), (torch.ones(2), "x", torch.ones(3))]
    loaded = converted(tree, "--drop", "1.0")
    assert (loaded[1][:2], loaded[1][2].shape) == ((None, "x"), (3,))
    assert list(converted(tree, "--move", "0", "w")) == ["w", 1]
    assert converted(torch.ones(2)).tolist() == [1, 1]
    assert list(converted(torch.ones(2), "--move", "tensor", "w")) == ["w"]


class Outer:
    class Colour(enum.Enum):
        RED = 1


class Marked(torch.Tensor):
    pass


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_other_values_survive(protocol):
    others = {
        "numbers": [2**80, -(2**40), 255, 256, -1, 0.1, True, None, 1 + 2j],
        "bytes": [b"", b"\xff\x00", bytearray(b"ab"), "层"],
        "sets": [{1, 2}, frozenset("a"), ()],
        "objects": [Outer.Colour.RED, fractions.Fraction(1, 3), torch.float16, torch.Size([2])],
        "subclasses": [collections.defaultdict(list, a=[1]), collections.deque([1, 2])],
        "scalar": np.float64(0.5),
        (1, 2): "a tuple as a key",
    }
    tree = {"w": torch.ones(2), "others": others, "loop": []}
    tree["loop"].append((tree, tree["loop"]))
    loaded = converted(tree, "--move", "w", "v", weights_only=False, pickle_protocol=protocol)
    assert loaded["others"] == others
    assert loaded["loop"][0][0] is loaded
    assert loaded["loop"][0][1] is loaded["loop"]


def test_parameters_subclasses_and_attributes():
    noted = nn.Parameter(torch.ones(2), requires_grad=False)
    noted.mask = torch.tensor([True, False])
    tree = {
        "trained": nn.Parameter(torch.ones(2)),
        "noted": noted,
        "leaf": torch.ones(2, requires_grad=True),
        "marked": torch.ones(2).as_subclass(Marked),
    }
    loaded = converted(tree, "--cast", "bf16", weights_only=False)
    for name, tensor in loaded.items():
        assert (type(tensor), tensor.requires_grad) == (type(tree[name]), tree[name].requires_grad)
        assert tensor.dtype == torch.bfloat16
    assert loaded["noted"].mask.tolist() == [True, False]
    assert type(converted(tree, "--weights-only")["marked"]) is torch.Tensor


def test_arrays_stay_arrays():
    tree = {"a": np.arange(6.0).reshape(2, 3).T, "b": np.arange(3.0)}
    loaded = converted(tree, "--cast", "a=fp16", weights_only=False)
    assert described(loaded) == described({"a": tree["a"].astype(np.float16), "b": tree["b"]})
    assert all(isinstance(array, np.ndarray) for array in loaded.values())
    assert listed("out.pt") == described(loaded)


def test_weights_only():
    tree = lightning(*trained())
    tree["stats"] = argparse.Namespace(mean=np.arange(2.0), best=np.float32(1), name="x")
    torch.save(tree, "in.pt")
    note = run("convert", "in.pt", "all.pt").stderr
    assert all(word in note for word in ["argparse.Namespace", "numpy", "--weights-only"])

    loaded = converted(tree, "--weights-only")
    assert "hyper_parameters" not in loaded
    assert (loaded["epoch"], loaded["stats"]["name"]) == (3, "x")
    assert loaded["stats"]["mean"].tolist() == [0, 1]
    assert listed("out.pt") == listed("in.pt")
    assert "weights_only" not in run("convert", "out.pt", "again.pt").stderr


def test_ties_are_kept():
    loaded = converted(
        tied_network().state_dict(), "--move", "out", "head", "--cast", "embed.*=f16"
    )
    assert loaded["head.weight"].data_ptr() == loaded["embed.weight"].data_ptr()
    assert loaded["head.weight"].dtype == torch.float16
    loaded = converted(tied_network().state_dict(keep_vars=True))
    assert loaded["out.weight"] is loaded["embed.weight"]


def test_ties_in_safetensors():
    model = tied_network()
    torch.save(model.state_dict(), "m.pt")
    assert "--ties record" in run("convert", "m.pt", "copies.safetensors").stderr
    tied_network(1).load_state_dict(safetensors.torch.load_file("copies.safetensors"), strict=True)

    run("convert", "m.pt", "one.safetensors", "--ties", "record")
    safetensors.torch.save_model(model, "theirs.safetensors")
    assert listing("one.safetensors") == listing("theirs.safetensors")
    fresh = tied_network(1)
    safetensors.torch.load_model(fresh, "one.safetensors", strict=True)
    assert described(fresh.state_dict()) == described(model.state_dict())

    run("convert", "one.safetensors", "back.pt", "--ties", "copy")
    back = torch.load("back.pt")
    assert back["out.weight"].data_ptr() == back["embed.weight"].data_ptr()


def test_quantization_parameters_are_kept():
    tensors = quantized_tensors()
    loaded = converted(tensors, "--rename-prefix", "", "x.")
    for name, tensor in tensors.items():
        assert torch.equal(loaded[f"x.{name}"].dequantize(), tensor.dequantize())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_quantized_model_loads_after_a_rename():
    def quantized(seed):
        return torch.ao.quantization.quantize_dynamic(network(seed).eval(), {nn.Linear})

    model, fresh = quantized(0), quantized(1)
    state = nn.ModuleDict({"module": model}).state_dict()
    fresh.load_state_dict(converted(state, "--strip-prefix", "module."), strict=True)
    batch = torch.randn(3, 4)
    assert torch.equal(fresh(batch), model(batch))


def test_sparse_tensors_stay_sparse():
    tensors = sparse_tensors()
    loaded = converted(tensors)
    assert [t.layout for t in loaded.values()] == [t.layout for t in tensors.values()]
    assert described(loaded) == described(tensors)
    assert "written dense" in run("convert", "in.pt", "half.pt", "--cast", "f16").stderr


def test_a_small_view_is_written_small():
    loaded = converted({"w": torch.arange(1_000_000.0)[5:8]})
    assert loaded["w"].tolist() == [5, 6, 7]
    assert Path("out.pt").stat().st_size < 2000


def test_more_members_than_a_plain_zip_can_count():
    arrays = {f"w{i}": np.full(1, i, np.int32) for i in range(66_000)}
    safetensors.numpy.save_file(arrays, "m.safetensors")
    run("convert", "m.safetensors", "m.npz")
    with np.load("m.npz") as loaded:
        assert (len(loaded), loaded["w65999"].item()) == (66_000, 65_999)
    run("convert", "m.npz", "m.pt")
    assert torch._C.PyTorchFileReader("m.pt").has_record("data/65999")


def test_what_another_format_loses_is_said():
    torch.save(lightning(*trained()), "m.pt")
    note = run("convert", "m.pt", "m.safetensors").stderr
    assert "'epoch'" in note
    assert run("convert", "m.pt", "w.safetensors", "--root", "state_dict").stderr == ""
    assert "safetensors" in error_of("convert", "m.pt", "x.safetensors", "--to", "torch")


def test_equal_inputs_give_equal_bytes():
    torch.save(views(), "m.pt")
    run("convert", "m.pt", "a.pt", "--threads", "1", "--max-memory", "16KiB")
    run("convert", "m.pt", "b.pt", "--threads", "4")
    assert Path("a.pt").read_bytes() == Path("b.pt").read_bytes()


class Boxed:
    def __getstate__(self):
        return self.tensor

    def __setstate__(self, tensor):
        self.tensor = tensor


def test_an_object_whose_state_is_one_tensor():
    boxed = Boxed()
    boxed.tensor = torch.ones(2)
    loaded = converted({"box": boxed}, "--cast", "f16", weights_only=False)
    assert loaded["box"].tensor.dtype == torch.float16
    assert converted({"box": boxed}, "--weights-only")["box"].tolist() == [1, 1]


def test_graft_points_to_root_and_keeps_the_targets_other_values():
    model, optimizer = trained()
    torch.save(lightning(model, optimizer), "run.ckpt")
    torch.save(network(1).state_dict(), "bare.pt")
    done = run("graft", "run.ckpt", "--into", "bare.pt", code=1)
    assert "--root state_dict.model\n" in done.stdout
    run("graft", "run.ckpt", "--into", "bare.pt", "--root", "state_dict.model", "-o", "a.pt")
    assert described(torch.load("a.pt")) == described(model.state_dict())

    train(model, optimizer, 1)
    target = lightning(model, optimizer) | {"epoch": 0}
    torch.save(target, "next.ckpt")
    done = run("graft", "run.ckpt", "--into", "next.ckpt", "-o", "b.ckpt")
    assert "positional" in done.stdout
    loaded = torch.load("b.ckpt", weights_only=False)
    assert loaded["epoch"] == 0
    assert described(loaded["optimizer_states"]) == described(target["optimizer_states"])
    assert described(loaded["state_dict"]["model.head.bias"]) == described(
        torch.load("a.pt")["head.bias"]
    )


def test_graft_brings_the_sources_scales_and_does_not_pad_them():
    old = torch.quantize_per_tensor(torch.randn(3), 0.05, 3, torch.qint8)
    torch.save({"w": old}, "old.pt")
    torch.save({"w": torch.quantize_per_tensor(torch.zeros(3), 1.0, 0, torch.qint8)}, "new.pt")
    run("graft", "old.pt", "--into", "new.pt", "-o", "out.pt")
    assert torch.equal(torch.load("out.pt")["w"].dequantize(), old.dequantize())
    torch.save({"w": torch.quantize_per_tensor(torch.zeros(4), 1.0, 0, torch.qint8)}, "new.pt")
    assert "mismatch" in run("graft", "old.pt", "--into", "new.pt", "--resize", "w", code=1).stdout


def test_move_takes_a_container_whole():
    state = nn.DataParallel(network()).state_dict()
    loaded = converted({"model": state, "epoch": 3}, "--move", "model", "state_dict", "--unwrap")
    assert list(loaded) == ["state_dict", "epoch"]
    network(1).load_state_dict(loaded["state_dict"], strict=True)
    assert loaded["state_dict"]._metadata["body.1"] == {"version": 2}


def seconds_to_move(count):
    """Moves each of so many dicts, and every third once more. Returns the processor time."""
    torch.save({f"a{i}": {"w": torch.zeros(1), "index": i} for i in range(count)}, "many.pt")
    rules = [f"move a{i} b{i}" for i in range(count)]
    rules += [f"move b{i} c{i}" for i in range(0, count, 3)]
    Path("rules").write_text("\n".join(rules))
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    run("convert", "many.pt", f"{count}.pt", "--rules", "rules")
    seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
    moved = {key: value["index"] for key, value in torch.load(f"{count}.pt").items()}
    assert moved == {f"{'b' if i % 3 else 'c'}{i}": i for i in range(count)}
    return seconds


def test_many_moves_take_linear_time():
    # Eight times the rules would take 64 times as long if each copied or scanned all others.
    assert seconds_to_move(12_000) < 24 * max(seconds_to_move(1_500), 0.05)


def test_keep_knows_values_by_the_innermost_move():
    tree = {"a": {"w": torch.ones(1), "n": 1, "b": {"w": torch.ones(1), "n": 2, "other": 3}}}
    edits = ["--move", "a", "x", "--move", "x.b", "y", "--keep", "*.w", "--keep", "y.n"]
    loaded = converted(tree, *edits)
    assert {key: list(value) for key, value in loaded.items()} == {"x": ["w"], "y": ["w", "n"]}


def test_deepspeeds_wrapper_is_optimizer_state():
    model, optimizer = trained()
    wrapper = {"base_optimizer_state": optimizer.state_dict(), "fp32_groups": [torch.ones(3)]}
    assert list(
        converted({"module": model.state_dict(), "optimizer": wrapper}, "--drop-optimizer")
    ) == ["module"]
