"""Model folders. tests/slow has transformers load what we write."""

import json
import os
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch

from support.command import error_of, listing, run, run_json
from support.torch_files import described, listed

FORMATS = {
    "safetensors": ("model", ".safetensors", safetensors.torch.load_file),
    "torch": ("pytorch_model", ".bin", lambda path: torch.load(path, weights_only=True, mmap=True)),
}
INDEX = Path("in/model.safetensors.index.json")


@pytest.fixture
def tensors():
    """Also writes them to in/, as save_pretrained would."""
    shards = {
        "model-00001-of-00002.safetensors": {"model.embed_tokens.weight": torch.randn(50, 8)},
        "model-00002-of-00002.safetensors": {f"model.{i}.w": torch.randn(8, 8) for i in range(9)},
    }
    Path("in").mkdir()
    for file, shard in shards.items():
        safetensors.torch.save_file(shard, f"in/{file}", {"format": "pt"})
    weight_map = {name: file for file, shard in shards.items() for name in shard}
    INDEX.write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    Path("in/config.json").write_text('{"tie_word_embeddings": true}')
    Path("in/tokenizer.json").write_text("{}")
    torch.save({"lr": 1}, "in/training_args.bin")
    return {name: tensor for shard in shards.values() for name, tensor in shard.items()}


def change_index(**changes):
    index = json.loads(INDEX.read_text())
    index["weight_map"] |= changes
    INDEX.write_text(json.dumps(index))


@pytest.mark.parametrize("to", FORMATS)
def test_resharding(tensors, to):
    stem, extension, load = FORMATS[to]
    run("convert", "in", "out", "--to", to, "--shard-size", "1KB")
    index = json.loads(Path(f"out/{stem}{extension}.index.json").read_text())
    files = [f"{stem}-{number:05}-of-00004{extension}" for number in range(1, 5)]
    others = ["config.json", "tokenizer.json", f"{stem}{extension}.index.json"]
    assert sorted(os.listdir("out")) == sorted(files + others)
    assert Path("out/config.json").read_text() == Path("in/config.json").read_text()

    shards = {file: load(f"out/{file}") for file in files}
    assert index["weight_map"] == {name: file for file, shard in shards.items() for name in shard}
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in tensors.values())
    loaded = {name: tensor for shard in shards.values() for name, tensor in shard.items()}
    assert described(loaded) == listed("out") == described(tensors)


def test_a_folder_stays_a_folder_and_force_removes_only_old_weights(tensors):
    run("convert", "in", "one")
    with safetensors.safe_open("one/model.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt"}
    assert "--force" in error_of("convert", "in", "in")
    run("convert", "in", "in", "--force")
    expected = ["config.json", "model.safetensors", "tokenizer.json", "training_args.bin"]
    assert sorted(os.listdir("in")) == expected
    assert listed("in") == described(tensors)
    assert "config.json" in run("convert", "in", "alone.safetensors").stderr


def test_the_config_ties_the_output_layer(tensors):
    assert listing("in")["model.embed_tokens.weight"]["implied_names"] == ["lm_head.weight"]
    safetensors.torch.save_file({"lm_head.weight": torch.zeros(50, 8)}, "head.safetensors")
    assert run_json("graft", "in", "--into", "head.safetensors", "-o", "out.pt")["coverage"] == 1
    assert torch.equal(torch.load("out.pt")["lm_head.weight"], tensors["model.embed_tokens.weight"])
    Path("in/config.json").write_text('{"tie_word_embeddings": false}')
    assert listing("in")["model.embed_tokens.weight"]["tie"] is None


@pytest.mark.usefixtures("tensors")
@pytest.mark.parametrize("number", ["1e400", "-1E+999", "1e-400", "9" * 400])
def test_a_number_beyond_a_double_leaves_the_config_readable(number):
    Path("in/config.json").write_text(f'{{"rope_theta": {number}, "tie_word_embeddings": true}}')
    assert listing("in")["model.embed_tokens.weight"]["implied_names"] == ["lm_head.weight"]


@pytest.mark.usefixtures("tensors")
def test_a_peft_config_that_is_a_path_leaves_the_config_readable():
    Path("in/config.json").write_text('{"tie_word_embeddings": true, "peft_config": "lora.yaml"}')
    assert listing("in")["model.embed_tokens.weight"]["implied_names"] == ["lm_head.weight"]


def test_the_hub_caches_links_work(tensors):
    Path("blobs").mkdir()
    for number, path in enumerate(sorted(Path("in").iterdir())):
        path.symlink_to(f"../{path.rename(f'blobs/{number}')}")
    assert listed("in") == listed(INDEX) == described(tensors)
    run("convert", "in", "out/")
    assert not Path("out/config.json").is_symlink()


@pytest.mark.usefixtures("tensors")
class TestBadIndex:
    def test_missing_shard(self):
        Path("in/model-00002-of-00002.safetensors").unlink()
        assert "model-00002-of-00002.safetensors: tensor 'model.0.w'" in error_of("ls", "in")

    def test_shard_that_lacks_a_tensor(self):
        change_index(ghost="model-00001-of-00002.safetensors")
        assert "model-00001-of-00002.safetensors: tensor 'ghost'" in error_of("ls", "in")

    def test_tensor_in_another_shard(self):
        change_index(**{"model.0.w": "model-00001-of-00002.safetensors"})
        assert "disagrees" in error_of("ls", "in")

    @pytest.mark.parametrize("name", ["../outside.safetensors", "{}/outside.safetensors"])
    def test_name_outside_the_folder(self, name):
        safetensors.torch.save_file({"secret": torch.ones(1)}, "outside.safetensors")
        change_index(secret=name.format(Path.cwd()))
        assert "not a file of its own folder" in error_of("ls", "in")


@pytest.mark.parametrize("stem", ["adapter_model", "diffusion_pytorch_model"])
def test_other_libraries_keep_their_names_and_what_is_not_copied_is_named(stem):
    Path("in/1_Pooling").mkdir(parents=True)
    Path("in/config.json").write_text("{}")
    torch.save({"w": torch.ones(1)}, f"in/{stem}.bin")
    torch.save({"w": torch.ones(2)}, "in/head.pt")
    note = run("convert", "in", "out", "--to", "safetensors").stderr
    assert "not copied from the input folder: '1_Pooling', 'head.pt'\n" in note
    assert sorted(os.listdir("out")) == sorted(["config.json", f"{stem}.safetensors"])


@pytest.mark.usefixtures("tensors")
@pytest.mark.parametrize(("model", "is_tied"), [("LlamaForCausalLM", True), ("LlamaModel", False)])
def test_only_a_model_with_an_output_layer_has_it_tied(model, is_tied):
    Path("in/config.json").write_text(json.dumps({"architectures": [model]}))
    assert ("'lm_head.weight'" in run("convert", "in", "m.safetensors").stderr) == is_tied
