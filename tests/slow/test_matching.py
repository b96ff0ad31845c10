"""Installs timm, torchvision and PEFT, and downloads two ResNet-50s from huggingface.co."""

import importlib
import shutil
from collections import defaultdict
from pathlib import Path

import huggingface_hub
import pytest
import torch
from slow import zoo

from support.command import run, run_json
from support.matching import assert_targets_are_met, match, score, write_spec


@pytest.fixture(autouse=True, scope="module")
def with_zoo():
    zoo.install()


def test_match_on_other_families():
    scores = defaultdict(list)
    for level, make in importlib.import_module("slow.families").FAMILIES.values():
        pair = make()
        specs = write_spec("source", pair.source), write_spec("target", pair.target)
        scores[level].append(score(*specs, pair.truth))
    assert_targets_are_met(scores)


def test_rules_from_shapes_alone_carry_timm_s_resnet_into_transformers():
    files = ["config.json", "model.safetensors"]
    source, target = (
        huggingface_hub.snapshot_download(name, allow_patterns=files)
        for name in ("timm/resnet50.a1_in1k", "microsoft/resnet-50")
    )
    for name, folder in (("source.json", source), ("target.json", target)):
        Path(name).write_text(run("ls", folder, "--json").stdout)
    run("match", "source.json", "target.json", "-o", "port.rules")
    assert not match("source.json", "target.json")["unmatched"]
    # Into the spec, so that none of the target's own values can be in the result.
    flags = ["--rules", "port.rules", "-o", "out/model.safetensors"]
    assert run_json("graft", source, "--into", "target.json", *flags)["coverage"] == 1
    shutil.copy(Path(target, "config.json"), "out")

    timm, transformers = map(importlib.import_module, ("timm", "transformers"))
    original = timm.create_model("resnet50", checkpoint_path=f"{source}/model.safetensors").eval()
    grafted = transformers.ResNetForImageClassification.from_pretrained("out").eval()
    images = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        torch.testing.assert_close(grafted(images).logits, original(images))
