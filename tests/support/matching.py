"""Pairs of models with their true mapping, and how `match` does on them."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from support.command import run


def write_spec(path, shapes):
    tensors = [
        {"name": name, "dtype": "int64" if "num_batches" in name else "float32", "shape": shape}
        for name, shape in shapes.items()
    ]
    Path(path).write_text(json.dumps({"tensors": tensors}))
    return path


def match(source, target, *flags):
    """The JSON of `match`, which exits with 1 just when it has no pair."""
    done = run("match", source, target, "--json", *flags, code=(0, 1))
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["pairs"] else 1)
    return report


def pairs_in(report):
    return {pair["target"]: (pair["sources"], pair["op"]) for pair in report["pairs"]}


@dataclass
class Score:
    true: int = 0
    found: int = 0
    wrong: list = field(default_factory=list)
    missed: list = field(default_factory=list)


def score(source, target, truth, equal=()):
    """`truth` is {target: (sources, op, other ops that are as right...)}.

    The op "other" counts for nothing, and the sources of a group in `equal` hold the same values.
    """
    report = match(source, target)
    proposed = pairs_in(report)
    first = {name: group[0] for group in equal for name in group}

    def is_right(name):
        (ours, op), (theirs, *ops) = proposed[name], truth[name]
        return op in ops and [first.get(n, n) for n in ours] == [first.get(n, n) for n in theirs]

    result = Score()
    for name, pair in proposed.items():
        if name not in truth or (truth[name][1] != "other" and not is_right(name)):
            result.wrong.append((name, pair, truth.get(name)))
    for name, pair in truth.items():
        if pair[1] != "other":
            result.true += 1
            result.found += name in proposed and is_right(name)
            if name not in proposed:
                result.missed.append(name)
    if proposed:
        assert_rules_give_the_pairs(source, target, report)
    return result


def assert_rules_give_the_pairs(source, target, report):
    Path("inferred.rules").write_text(report["rules"])
    flags = ["--partial", "--include-global-step", "--json"]
    flags += ["--rules", "inferred.rules"] if rules_in(report) else []
    # Some sources have adapters, biases or layers that their targets lack.
    kinds = ["companion", "unused", "layer", "features"]
    flags += [word for kind in kinds for word in ("--accept", kind)]
    plan = json.loads(run("graft", source, "--into", target, *flags).stdout)
    taken = {t["name"] for t in plan["tensors"] if t["status"] in ("restored", "resized")}
    assert taken == set(pairs_in(report))


def rules_in(report):
    """The lines that are no comment."""
    lines = (re.sub(r"  # .*", "", line) for line in report["rules"].splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def score_cases(cases, known_wrong=None):
    """The share of the true pairs found at each level, after asserting that no pair is wrong,
    but for so many of each case in `known_wrong`.

    Prints the figures, for `pytest -s`.
    """
    by_level = {}
    for case in cases:
        for side in ("source", "target"):
            Path(side).write_text(json.dumps(case[side]))
        truth = {
            pair["target"]: (pair["sources"], pair["op"], *pair.get("also", ()))
            for pair in case["truth"]
        }
        result = score("source", "target", truth, case.get("equal", ()))
        name = case.get("name")
        assert len(result.wrong) == (known_wrong or {}).get(name, 0), (name, result.wrong)
        by_level.setdefault(case["level"] if truth else "unrelated", []).append(result)
    shares = {}
    for level, results in by_level.items():
        found, true = sum(r.found for r in results), sum(r.true for r in results)
        print(f"{level}: {found} of {true} true pairs found, in {len(results)} cases")
        shares[level] = found / max(true, 1)
    return shares
