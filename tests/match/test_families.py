"""Names and shapes of many architectures, with model-labelled mappings. See docs/match.md."""

import json
import lzma
from pathlib import Path

from support.matching import score_cases


def test_no_pair_is_wrong_and_most_are_found():
    with lzma.open(Path(__file__).with_name("pairs.jsonl.xz")) as lines:
        found = score_cases(map(json.loads, lines))
    assert found["wrapper"] == 1
    assert found["rename"] >= 0.98
    assert found["port"] >= 0.99
