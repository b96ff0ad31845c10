"""Names and shapes of many architectures, with their mappings. See docs/reference/match.md."""

import json
import lzma
from pathlib import Path

from support.matching import score_cases


def cases_in(name):
    with lzma.open(Path(__file__).with_name(name)) as lines:
        yield from map(json.loads, lines)


def test_no_model_labelled_pair_is_wrong_and_most_are_found():
    found = score_cases(cases_in("pairs.jsonl.xz"))
    assert found["wrapper"] == 1
    assert found["rename"] >= 0.985
    assert found["port"] >= 0.998


def test_the_mappings_of_real_converters_are_found():
    # Each of these is marked `Check:`. Molmo has its gate second, and the two BERTs tie no bias.
    known_wrong = {"molmo2_hf5_to_hub": 4, "molmo3_hf5_to_hub": 4}
    known_wrong |= {"bert_lens_to_hf": 1, "bert_onnx_to_hf": 1}
    found = score_cases(cases_in("converters.jsonl.xz"), known_wrong)
    assert min(found.values()) >= 0.93
