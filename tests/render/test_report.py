"""Headless Chromium is the judge."""

import re
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import tensorgraft as tg
from support.arrays import counting
from support.browser import in_browser
from support.command import error_of, run
from support.disk import write_spec


def test_exploring_and_comparing():
    base = {f"layers.{i}.{part}": counting(8) for i in range(3) for part in "qk"}
    base["big"] = counting(1000)
    save_file(base | {"extra": counting(1)}, "base")
    save_file(base | {"layers.1.q": counting(8) * 2, "layers.2.k": counting(8) * np.nan}, "tuned")
    run("report", "tuned", "base", "-o", "r.html")
    assert not re.search(r"\b(src|href)=|url\(|@import", Path("r.html").read_text())
    seen = in_browser(
        "r.html",
        """seen.first = text("#detail h2");
        all("#collapse")[0].click(); seen.collapsed = names();
        all(".row")[1].click(); seen.opened = names();
        clickAt("#treemap", 0.2, 0.5); seen.largest = text("#detail");
        seen.bars = all("#detail path")[0].getAttribute("d").match(/v-\\d+/g);
        clickAt("#movement-map", 0.7, 0.6); seen.moved = text("#detail");
        search("1.Q"); seen.found = names();
        search(""); all("#only-flagged")[0].click(); seen.flags = [names(), texts(".flag")];
        seen.totals = text("#totals");""",
    )
    assert seen["first"] == "layers.2.k"
    assert seen["collapsed"] == ["big", "layers"]
    assert seen["opened"] == ["big", "layers", "0", "1", "2"]
    assert all(text in seen["largest"] for text in ["big", "mean500.5"])
    counts = np.histogram(base["big"], 32)[0]
    assert seen["bars"] == [f"v-{int(np.ceil(35 * count / counts.max()))}" for count in counts]
    assert all(text in seen["moved"] for text in ["layers.1.q", "relative1", "largest8"])
    assert seen["found"] == ["layers", "1", "q"]
    assert seen["flags"] == [["layers", "2", "k"], ["1 not finite", "1 not finite", "NaN"]]
    assert "changed2only in the other1" in seen["totals"]


def test_names_stay_text():
    names = ["</script><script>failures=[1]</script>", "<img src=x onerror=failures=[2]>"]
    names += ["<!--<script>", "__proto__", "@data@", "&amp;\"'", "模型"]
    tg.report({name: counting(2) for name in names}, {"<b>": counting(1)}, output="r.html")
    seen = in_browser("r.html", 'seen.all = [names(), texts("#detail li"), all("img, b").length]')
    assert [sorted(seen["all"][0]), *seen["all"][1:]] == [sorted(names), ["<b>"], 0]


def test_a_hundred_thousand_tensors_make_few_elements():
    one = counting(4)
    save_file({f"l.{i // 100}.e.{i % 100}": one for i in range(100_000)}, "m")
    run("report", "m", "m", "-o", "r.html")
    seen = in_browser(
        "r.html",
        """all("#expand")[0].click(); seen.elements = all("*").length;
        const scroller = all("#scroller")[0];
        scroller.scrollTop = scroller.scrollHeight; scroller.onscroll(); seen.last = names().at(-1);
        search("l.777.e.42"); seen.found = [text("#matches"), names()];""",
    )
    assert seen["elements"] < 1000
    assert seen["last"] == "99"
    assert seen["found"] == ["1 of 100,000 tensors", ["l", "777.e", "42"]]


def test_a_spec_and_the_output_rules():
    write_spec("spec.json", {"w": [2, 3]})
    run("report", "spec.json", "-o", "new/r.html")
    assert "float32 [2, 3]" in in_browser("new/r.html", 'seen.row = text(".row")')["row"]
    assert "--force" in error_of("report", "spec.json", "-o", "new/r.html")
    run("report", "spec.json", "-o", "new/r.html", "--force")
    assert [path.name for path in Path("new").iterdir()] == ["r.html"]
    assert "-o is missing" in error_of("report", "spec.json")


def test_not_even_force_replaces_an_input():
    for name in "ab":
        save_file({"w": counting(2)}, name)
    for name in "ab":
        assert "no HTML page" in error_of("report", "a", "b", "-o", f"./{name}", "--force")
    run("convert", "a", "tf/m", "--to", "tf")
    for file in Path("tf").iterdir():
        assert "no HTML page" in error_of("report", "tf/m", "-o", file, "--force")
    for _ in range(2):
        run("report", "tf/m", "-o", "page", "--force")
    assert tg.diff("a", "b").equal
