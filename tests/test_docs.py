"""Holds the README, the docs and the help texts to the product."""

import contextlib
import json
import os
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

import tensorgraft as tg
from support import jax_samples, manual, tf_judge
from support.command import PROGRAM, ROOT, error_of, output_of, run
from support.manual import BLOCK, NEEDS_HUB, NEEDS_STORE, PAGES, help_texts
from support.servers import Server
from support.tiny_models import llama

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)

# What a name stands for in an example that holds these words.
STAND_INS = {
    "--rename-prefix dnn/": {"old": "examples/recsys/old", "new": "examples/recsys/new"},
    "graft old --into new": {"old": "examples/recsys/old", "new": "examples/recsys/new"},
    "--into model": {"old": "model"},
    "convert base/": {"base": "old"},
    " model.safetensors '": {"model.safetensors": "base.safetensors"},
    "match timm": {"timm.safetensors": "base.safetensors", "hf-model": "old"},
    "tree model.safetensors": {"model.safetensors": "base.safetensors"},
    "diff model.pt": {"model.safetensors": "base.safetensors"},
}


def network(scope="body", rows=4):
    parts = {"embed_tokens": torch.nn.Embedding(3, 8), "head": torch.nn.Linear(6, 2)}
    layers = torch.nn.ModuleDict({"mlp": torch.nn.Linear(8, 6)})
    return torch.nn.ModuleDict({**parts, "emb": torch.nn.Embedding(rows, 4), scope: layers})


def write_framework_inputs():
    """It needs the torch inputs."""
    for name in ("old", "new"):
        keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]).save(f"{name}.keras")
    weights = {name: tensor.float() for name, tensor in torch.load("model.pt").items()}
    torch.save(weights, "pytorch_model.bin")
    tensors = [onnx.numpy_helper.from_array(each.numpy(), name) for name, each in weights.items()]
    onnx.save(
        onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], tensors)), "model.onnx"
    )
    for name, mode in {"model.nemo": "w", "model.tar.gz": "w:gz"}.items():
        with tarfile.open(name, mode) as archive:
            archive.add("model.pt")
    with zipfile.ZipFile("run.zip", "w") as archive:
        archive.write("model.pt", "last/model.pt")
    os.mkdir("jax-run")
    with contextlib.chdir("jax-run"):
        os.rename(jax_samples.flax(), "checkpoint_1")
    shutil.copy("jax-run/checkpoint_1", "new.msgpack")


def write_torch_inputs():
    weights = network().bfloat16().state_dict()
    for name in ("model", "step_800", "step_900", "step_1000", "run/step_1"):
        torch.save(weights, f"{name}.pt")
    for name in ("old", "tuned", "base"):
        save_file(weights, f"{name}.safetensors")
    for folder, tokens in {"old": "abc", "new": "cxa"}.items():
        os.mkdir(folder)
        save_file(weights, f"{folder}/model.safetensors")
        vocabulary = {token: index for index, token in enumerate(tokens)}
        Path(folder, "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary}}))
        Path(folder, "config.json").write_text('{"vocab_size": 3}')
    for name, model in {"last": network(), "new": network("encoder", 5)}.items():
        optimizer = torch.optim.Adam(model.named_parameters())
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, f"{name}.pt")
    llama("llama", vocab_size=32000, hidden_size=8)
    os.mkdir("quantized")
    codes = torch.ones(4, 4).to(torch.float8_e4m3fn)
    save_file({"fc.weight": codes, "fc.weight_scale": torch.ones(1)}, "quantized/model.safetensors")
    torch.save({"state_dict": weights, "epoch": 3}, "last.ckpt")
    os.mkdir("deepspeed-run")
    torch.save({"module": weights}, "deepspeed-run/mp_rank_00_model_states.pt")
    os.mkdir("adapter")
    factors = {"head.lora_A.weight": torch.rand(1, 6), "head.lora_B.weight": torch.rand(2, 1)}
    save_file(factors, "adapter/adapter_model.safetensors")
    Path("adapter/adapter_config.json").write_text('{"r": 1, "lora_alpha": 2}')
    torch.save({"weight_g": torch.rand(2, 1), "weight_v": torch.rand(2, 3)}, "vocoder.pt")
    torch.save({"h.0.qkv.weight": torch.rand(6, 2)}, "in.pt")
    with pytest.warns(match="single process"):
        dcp.save({"model": weights}, checkpoint_id="step_9000")
        dcp.save({"model": network(rows=5).state_dict()}, checkpoint_id="step_0")


def write_tensorflow_inputs():
    names = ["embedding", "emb", "dense/kernel", "dnn/bias", "module.bias", "head.bias"]
    names += ["input_layer/user_id_embedding/embedding_weights"]
    tf_judge.save("run7/model.ckpt", {name: np.ones((3000, 2), np.float32) for name in names})
    model = tf.Module()
    model.weight = tf.Variable([1.0, 2.0])
    tf.train.Checkpoint(model=model).write("run/ckpt-3")
    tf.saved_model.save(model, "model")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The files that the examples speak of."""
    folder = tmp_path_factory.mktemp("inputs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_tensorflow_inputs()
        write_torch_inputs()
        write_framework_inputs()
    # Whoever has followed the README has its output there.
    without_output = shutil.ignore_patterns("warm")
    shutil.copytree(ROOT / "examples/recsys", folder / "examples/recsys", ignore=without_output)
    return folder


@pytest.fixture(scope="module")
def server(inputs):
    with Server() as started:
        for version in ("1", "2"):
            run("embeddings", "export", inputs / "run7", started.url, "--version", version)
        yield started


def run_example(block, inputs, server):
    shutil.rmtree("example", ignore_errors=True)
    shutil.copytree(inputs, "example")
    for words, stand_ins in STAND_INS.items():
        for name, source in stand_ins.items() if words in block.text else ():
            shutil.rmtree(Path("example", name), ignore_errors=True)
            Path("example", name).unlink(missing_ok=True)
            Path("example", name).symlink_to(source)
    with contextlib.chdir("example"):
        manual.follow([block], {"tg": tg, "model": network(), "array": np.ones(2)}, server)


@pytest.mark.filterwarnings("ignore::tensorgraft.Note")
def test_the_separate_examples_run(inputs, server):
    examples = manual.separate_examples()
    assert len(examples) >= 40
    for block in examples:
        if not NEEDS_HUB.search(block.text) and not NEEDS_STORE.search(block.text):
            run_example(block, inputs, server)


@pytest.mark.parametrize(
    "guide",
    [guide for guide in manual.GUIDES if not NEEDS_HUB.search(guide.read_text())],
    ids=lambda guide: guide.stem,
)
def test_a_guide_works_as_written(guide):
    Path("examples").symlink_to(ROOT / "examples")
    with Server() as server:
        manual.follow(manual.blocks_in(guide), server=server)


def test_the_reference_has_the_flags_and_the_examples_of_help():
    """`make docs` mends it."""
    generated = output_of(sys.executable, ROOT / "scripts/flag_reference.py", PROGRAM)
    assert (ROOT / "docs/reference/flags.md").read_text() == generated
    for text in help_texts().values():
        for flag in re.findall(r"^  (?:-., )?(--[\w-]+)", text, re.M):
            assert flag in generated


def test_help_has_every_flag_of_the_docs():
    flags = set(re.findall(r"--[\w-]+", run("--help").stdout + "".join(help_texts().values())))
    for page in PAGES:
        assert set(re.findall(r"`(--[\w-]+)", page.read_text())) <= flags, page


def test_a_misplaced_word_gets_the_usage():
    assert "graft SRC --into TARGET [OPTIONS]" in error_of("graft", "old", "new")
    assert "convert SRC DST [OPTIONS]" in error_of("convert", "a", "-o", "b")
    assert "Did you mean '--cast'" in error_of("convert", "a", "b", "--cats", "bf16")
    assert "embeddings get URL" in run("help", "embeddings", "get").stdout


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_and_paths_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_in(target)
    folders = "bench|examples|fuzz|include|scripts|src|tests"
    for path in re.findall(rf"`((?:{folders})/[\w./-]*)`", prose_of(page)):
        assert (ROOT / path).exists()
    assert page.name == "README.md" or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()
