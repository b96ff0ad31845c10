"""Pairs of real architectures with their true mapping, kept beside the corpus."""

import json
import os
from collections import defaultdict
from pathlib import Path

from support.matching import assert_targets_are_met, score

CASES = Path(os.environ["CORPUS"]).resolve().parent / "cases/matching"


def test_match_finds_the_true_pairs_and_no_others():
    scores = defaultdict(list)
    for path in sorted(CASES.glob("*.json")):
        case = json.loads(path.read_text())
        for side in ("source", "target"):
            Path(side).write_text(json.dumps(case[side]))
        truth = {pair["target"]: (pair["sources"], pair["op"]) for pair in case["truth"]}
        scores[case["level"] if truth else "unrelated"].append(score("source", "target", truth))
    assert_targets_are_met(scores)
