"""IPython's display formatter is the judge."""

import pickle
from xml.etree import ElementTree

import numpy as np
import torch
from IPython.core.formatters import DisplayFormatter
from safetensors.numpy import save_file

import tensorgraft as tg
from support.arrays import counting
from support.command import ROOT
from support.disk import flip_bit

TAGS = {"div", "p", "strong", "table", "thead", "tbody", "tr", "th", "td", "code"}


def shown(result):
    """The lines, and the rows of each table by its first heading, as a notebook gets them."""
    forms, _ = DisplayFormatter().format(result)
    assert len(forms["text/plain"]) < 10_000 and len(forms["text/html"]) < 100_000
    root = ElementTree.fromstring(forms["text/html"])
    assert {node.tag for node in root.iter()} <= TAGS
    tables = {}
    for table in root.iter("table"):
        head, *rows = (["".join(cell.itertext()) for cell in row] for row in table.iter("tr"))
        tables[head[0]] = rows
    return ["".join(line.itertext()) for line in root.iter("p")], tables


def test_a_checkpoint_shows_its_index_without_reading_values():
    tg.save({"w": counting(1000, 3)}, "m", to="tf")
    flip_bit("m.data-00000-of-00001", 100)
    lines, tables = shown(tg.open("m"))
    assert lines[0].startswith("m: 1 tensor, 3,000 parameters, 11.7 KiB")
    assert tables == {"name": [["w", "float32", "[1000, 3]", "11.7 KiB"]]}
    lines, tables = shown(tg.verify("m"))
    assert lines == ["1 problem in 1 checkpoint"] and tables["file"][0][1] == "w"


def test_many_tensors_give_few_rows_with_the_unusual_one_first():
    many = {f"l.{i}.w": counting(2) for i in range(5000)}
    other = many | {"l.4000.w": counting(3) * np.nan}
    for result in (tg.open(many), tg.graft(many, other), tg.stats(other), tg.match(many, many)):
        lines, tables = shown(result)
        assert "and 4,960 more rows" in lines and max(map(len, tables.values())) == 40
    assert shown(tg.graft(many, other))[1]["tensor"][0][:2] == ["l.4000.w", "mismatch"]
    assert shown(tg.stats(other))[1]["name"][0][0] == "l.4000.w"


def test_names_stay_text():
    name = '<script>&amp;"</table>\x1b\udcff'
    tensors = {name: counting(2)}
    results = [tg.open(tensors), tg.graft(tensors, tensors), tg.match(tensors, tensors)]
    for result in [*results, tg.stats(tensors), tg.diff(tensors, {name: counting(3)})]:
        [rows] = shown(result)[1].values()
        assert rows[0][0] == '<script>&amp;"</table>\\x1b\\xff'


def test_a_plan_starts_with_what_is_open():
    plan = tg.graft(ROOT / "examples/recsys/old", ROOT / "examples/recsys/new")
    lines, tables = shown(plan)
    assert lines[0] == str(plan).splitlines()[0] and lines[1].startswith("Not ready to save")
    assert lines[2:] == plan.to_dict()["conditions"] != []
    assert list(tables) == [
        "to settle this, add",
        "choose",
        "tensor",
        "unused in the source",
        "note",
    ]
    assert tables["to settle this, add"] == [[flag] for flag in plan.suggestions]
    options = [option for choice in plan.choices for option in choice.options]
    assert [row[2:] for row in tables["choose"]] == [[" ".join(o.flags), o.when] for o in options]

    plan = tg.graft(torch.nn.Linear(3, 2), torch.nn.Linear(3, 2, bias=False))
    [check] = plan.checks
    assert next(iter(shown(plan)[1].values())) == [[check.kind, check.message, "'bias'"]]


def test_an_unused_part_does_not_pass_for_the_tensor_that_it_came_from():
    edits = [("split", "qk", "0", "{q,k}")]
    plan = tg.graft({"qk": counting(4, 3)}, {"q": counting(2, 3)}, edits=edits, accept="unused")
    assert shown(plan)[1]["unused in the source"] == [["k", "qk"]]


def test_a_plan_has_its_notes():
    models = [ROOT / "examples/recsys" / name for name in ("old", "with-city")]
    plan = tg.graft(*models, exclude="*city*")
    assert shown(plan)[1]["note"] == [[note] for note in plan.to_dict()["notes"]] != []


def test_restore_and_match_name_the_sources():
    model = torch.nn.Linear(3, 2, bias=False)
    save_file({"fc.weight": counting(2, 3)}, "old")
    result = tg.restore(model, "old", edits=[("strip-prefix", "fc.")])
    assert shown(result)[1] == {"tensor": [["weight", "restored", "fc.weight"]]}
    assert shown(tg.match("old", model))[1]["target"][0][:3] == ["weight", "fc.weight", "copy"]


def test_a_diff_lists_the_worst_first():
    a = {"near": counting(2), "far": counting(2), "was": counting(5), "a": counting(3)}
    b = {"near": counting(2) * 2, "far": counting(2) / 4, "now": counting(5), "b": counting(4)}
    found = pickle.loads(pickle.dumps(tg.diff(a, b)))
    lines, tables = shown(found)
    assert lines == str(found).splitlines()[-1:]
    assert [row[:2] for row in tables.pop("changed")] == [["far", "3"], ["near", "0.5"]]
    assert tables == {"renamed": [["was", "now"]], "only in A": [["a"]], "only in B": [["b"]]}
    assert shown(tg.diff(a, a)) == (["Equal: 4 tensors"], {})


def test_running_two_models():
    torch.manual_seed(0)
    layers = {"a": torch.nn.Linear(3, 4), "b": torch.nn.Linear(4, 2)}
    reference = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2))
    model = torch.nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    inputs = torch.randn(5, 3)
    lines, tables = shown(tg.port(reference, model, inputs))
    assert lines[0].startswith("Ported 4 tensors") and tables["rule"]

    model.b.weight.data *= 2
    lines, tables = shown(tg.compare(reference, model, inputs))
    assert lines[0].startswith("The outputs differ") and lines[1].startswith("First wrong: b.")
    assert [(row[0], row[1], row[3]) for row in tables["port"][:2]] == [
        ("a", "0", "same"),
        ("b", "1", "differs"),
    ]
