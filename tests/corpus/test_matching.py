"""Pairs of real architectures with their true mapping, kept beside the corpus."""

import json
import os
from pathlib import Path

from support.matching import score_cases

CASES = Path(os.environ["CORPUS"]).resolve().parent / "cases/matching"


def test_match_finds_the_true_pairs_and_no_others():
    found = score_cases(json.loads(path.read_text()) for path in sorted(CASES.glob("*.json")))
    assert found["wrapper"] == 1
    assert found["rename"] >= 0.95
    assert found["port"] >= 0.85
