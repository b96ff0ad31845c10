"""What patterns match and templates make."""

import re

import numpy as np
import pytest

import tensorgraft as tg


def numbered(names):
    return tg.open({name: np.float32([number]) for number, name in enumerate(names)})


@pytest.mark.parametrize(
    ("pattern", "template", "before", "after"),
    [
        ("h.{i}.w", "l.{i}.w", "h.0.w h.12.w h.x.w h..w xh.1.w", "l.0.w l.12.w h.x.w h..w xh.1.w"),
        ("h.{i}", "h.{i+1}", "h.0 h.1 h.9", "h.1 h.2 h.10"),
        ("h.{i+1}", "g.{i}", "h.0 h.1 h.2", "h.0 g.0 g.1"),
        ("h.{i-1}", "g.{i}", "h.0 h.1", "g.1 g.2"),
        ("h.{i}", "g.{2*i+1}", "h.0 h.3", "g.1 g.7"),
        ("h.{2*i+1}", "g.{i}", "h.0 h.1 h.2 h.7", "h.0 g.0 h.2 g.3"),
        ("h.{i}", "h.{3-i}", "h.0 h.1 h.3", "h.3 h.2 h.0"),
        ("h.{3-i}", "g.{i}", "h.0 h.3 h.4", "g.3 g.0 h.4"),
        ("{i}.{j}", "{3*i+j+1}", "0.0 0.2 2.1", "1 3 8"),
        ("h.{j+3*i+1}", "{i}.{j}", "h.0 h.1 h.3 h.8", "h.0 0.0 0.2 2.1"),
        ("{i}.{i+j}", "{i}_{j}", "2.1 2.5", "2.1 2_3"),
        ("h.{i:2..3}", "g.{i-2}", "h.1 h.2 h.3 h.4", "h.1 g.0 g.1 h.4"),
        ("h.{i:2..}", "g.{i}", "h.1 h.2 h.30", "h.1 g.2 g.30"),
        ("*{i:2..3}", "*x{i}", "h.12 h.2", "h.12 h.x2"),
        ("h{i}", "g{i}_{i+1}", "h007", "g007_8"),
        ("h{i}", "g{i}", "h" + "9" * 30, "g" + "9" * 30),
        ("{a}.{b}", "{b}.{a}", "1.2 2.1", "2.1 1.2"),
        ("{i}.{i}", "x{i}", "1.1 1.2", "x1 1.2"),
        ("*{i}.*.{i}", "*|{i}|*", "a1.b2.c.2", "a1.b|2|c"),
        ("{i}.{i+1}", "x{i}", "1.1 1.2", "1.1 x1"),
        ("*.*", "*/*", "a.b.c", "a/b.c"),
        ("?.*", "*", "é.x ab.y", "x ab.y"),
        ("{query,key}.{w,b}", "{q,k}/{0,1}", "key.w query.b value.w", "k/0 q/1 value.w"),
        ("h.{1..2}*", "g.{09..08}*", "h.0 h.1.w h.2 h.12", "h.0 g.09.w g.08 h.12"),
        ("{a,ab}c", "{x,y}", "abc ac", "y x"),
        (r"a\*\{\}\?\,\\", r"b\{0\}", "a*{}?,\\ ax{}y,\\", "b{0} ax{}y,\\"),
        (r"{a\,b,c}", "{x,y}", "a,b", "x"),
    ],
)
def test_rename(pattern, template, before, after):
    renamed = numbered(before.split()).rename(pattern, template)
    assert {name: t.numpy()[0] for name, t in renamed.items()} == {
        name: number for number, name in enumerate(after.split())
    }


@pytest.mark.parametrize(
    ("pattern", "template", "message"),
    [
        ("h.{i}", "g.{i-1}", "{i:1..}"),
        ("h.{i}", "g.{0-i}", "{i:0..0}"),
        ("h.{i+j}", "g.{i}", "does not show both i and j"),
        ("h.{i+i}", "g", "neither a number"),
        ("h.{2*i+j:0..1}", "g", "a range for several"),
        ("h.{i}", "g.{j}", "does not capture {j}"),
        ("h.{i}", "g.*", "more *"),
        ("h.{i}", "g.?", "wildcard ?"),
        ("h.{i", "g", "never closed"),
        ("h.i}", "g", "closes nothing"),
        ("h.{i+}", "g", "neither a number"),
        ("h.{0,1}", "{a,b,c}", "one as long"),
        ("h.{i}", "g", "'h.0' and 'h.1' would both be named 'g'"),
        ("h.0", "h.1", "would both be named 'h.1'"),
        ("h.0", "", "without a name"),
        ("k.{i}", "g", "matches no tensor"),
    ],
)
def test_mistakes_are_named(pattern, template, message):
    with pytest.raises(tg.errors.Error, match=re.escape(message)):
        numbered(["h.0", "h.1"]).rename(pattern, template)


def test_a_sum_of_numbers_tells_parts_apart():
    stacked = numbered(f"e.{i}" for i in range(6)).stack("e.{3*i+j}", 0, "layer.{i}")
    assert stacked["layer.1"].numpy().tolist() == [[3], [4], [5]]
    parts = stacked.unstack("layer.{i}", 0, "e.{5-3*i-j}")
    assert [parts[f"e.{i}"].numpy()[0] for i in range(6)] == [5, 4, 3, 2, 1, 0]


def test_many_stars_do_not_backtrack():
    with pytest.raises(tg.errors.NotFoundError):
        numbered(["a" * 4000]).rename("*a" * 60 + "*b?", "x")


def test_names_stay_unique_through_many_edits():
    shifts = [("rename", "h.{i}", "h.{i+50}")] * 40
    checkpoint = numbered([f"h.{i}" for i in range(100)])
    freed = [*shifts, ("drop", "h.2000"), ("copy", "h.2001", "h.2000"), ("rename", "h.2002", "h.0")]
    assert {"h.0", "h.2000", "h.2099"} <= set(checkpoint.edit(*freed))
    with pytest.raises(tg.errors.InvalidArgumentError, match="both be named"):
        checkpoint.edit(*freed, ("rename", "h.0", "h.2000"))
