"""The examples that download published models from huggingface.co."""

import pytest
from huggingface_hub import snapshot_download

import tensorgraft as tg
from support import manual
from support.command import ROOT


@pytest.mark.parametrize(
    "guide",
    [guide for guide in manual.GUIDES if manual.NEEDS_HUB.search(guide.read_text())],
    ids=lambda guide: guide.stem,
)
def test_a_guide_works_as_written(guide, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/python")
    manual.follow(manual.blocks_in(guide))


def test_the_separate_examples_run():
    snapshot_download("distilbert/distilgpt2", allow_patterns=["config.json", "model.safetensors"])
    examples = [each for each in manual.separate_examples() if manual.NEEDS_HUB.search(each.text)]
    assert examples
    manual.follow(examples, {"tg": tg})
