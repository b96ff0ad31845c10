"""The page of `graft --report`. Headless Chromium is the judge."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import tensorgraft as tg
from support.arrays import counting
from support.browser import in_browser
from support.command import ROOT, error_of, run, run_json
from support.disk import snapshot, write_spec
from support.proxy import HOST
from support.remote_files import web_server

RECSYS = [ROOT / "examples/recsys/old", "--into", ROOT / "examples/recsys/new"]
SETTLED = ["--rename-prefix", "dnn/", "tower/", "--resize", "*embedding_weights"]
SETTLED += ["--exclude", "tower/layer_2/*"]
GRAFT = ["graft", "old", "--into", "new"]


def prepare(old, new):
    save_file(old, "old")
    save_file(new, "new")


def test_a_complete_graft_shows_what_came_from_where():
    done = run("graft", *RECSYS, *SETTLED, "-o", "warm/", "--report", "warm/plan.html")
    assert "Wrote the report to warm/plan.html" in done.stdout and len(tg.open("warm")) == 27
    assert not re.search(r"\b(src|href)=|url\(|@import", Path("warm/plan.html").read_text())
    seen = in_browser(
        "warm/plan.html",
        """seen.head = [text("#subtitle"), text("#totals")];
        seen.panels = all(".panel").map((panel) => panel.id);
        seen.first = text("#detail"); seen.changed = texts("#changed li");
        search("tower/layer_0/kernel"); seen.notes = texts(".note");
        search(""); all("#only-kept")[0].click(); seen.kept = text("#matches");
        clickAt("#treemap", 0.1, 0.5); seen.largest = text("#detail");""",
    )
    assert seen["head"][0] == "The plan is complete"
    assert seen["head"][1] == "coverage80.4%from the source20 of 27unused1open checks0"
    assert seen["panels"] == ["changed", "unused", "notes"]
    assert "[100, 8] -> [120, 8], 20 rows added (zeros)" in seen["first"]
    assert any("by --exclude 'tower/layer_2/*'tower/layer_2/bias" in li for li in seen["changed"])
    assert "← dnn/layer_0/kernel" in seen["notes"]
    assert seen["kept"] == "7 of 27 tensors"
    assert "statusresized" in seen["largest"]


def test_an_incomplete_plan_shows_the_advice_of_its_json():
    report = run_json("graft", *RECSYS, "-o", "warm/", "--report", "plan.html", code=1)
    assert not Path("warm").exists()
    seen = in_browser(
        "plan.html",
        """seen.verdict = text("#subtitle"); seen.flags = texts("#suggestions code span");
        seen.conditions = texts("#suggestions p"); seen.options = texts("#choices code");
        seen.choices = text("#choices"); seen.unused = texts("#unused li");
        getSelection().selectAllChildren(all("#suggestions code")[0]);
        seen.copied = getSelection().toString();
        const link = all("#choices .link")[0]; link.click();
        seen.link = [link.textContent, text("#detail h2")];""",
    )
    assert seen["verdict"].startswith("Not ready: the graft is incomplete")
    assert [flag.strip() for flag in seen["flags"]] == report["suggestions"] != []
    assert seen["copied"].strip() == " ".join(report["suggestions"])
    assert seen["conditions"] == report["conditions"] != []
    options = [option for choice in report["choices"] for option in choice["options"]]
    assert [flags.strip() for flags in seen["options"]] == [" ".join(o["flags"]) for o in options]
    assert all(option["when"] in seen["choices"] for option in options)
    assert seen["unused"] == report["unused"] != []
    assert seen["link"] == [report["choices"][0]["tensors"][0]] * 2


def test_open_checks_come_first_and_python_writes_the_same_page():
    prepare({"fc.weight": counting(2, 3), "fc.bias": counting(2)}, {"fc.weight": counting(2, 3)})
    [check] = run_json(*GRAFT, "--report", "plan.html", code=1)["checks"]
    seen = in_browser("plan.html", 'seen.top = text("aside section:not([hidden])")')
    assert seen["top"].startswith("Open checks")
    assert f"{check['kind']} {check['message']}fc.bias" in seen["top"]
    tg.graft("old", "new").report("python.html")
    assert Path("python.html").read_text() == Path("plan.html").read_text()


def test_a_check_that_stops_the_write_is_on_the_page():
    prepare({"w": counting(2) * 1e9}, {"w": counting(2).astype(np.float16)})
    [check] = run_json(*GRAFT, "-o", "out", "--report", "plan.html", code=1)["checks"]
    seen = in_browser("plan.html", 'seen.all = [text("#subtitle"), text("#checks"), text(".row")]')
    assert seen["all"][0] == "Not ready: the output has open checks"
    assert check["message"] in seen["all"][1] and "check" in seen["all"][2]


def test_edited_tensors_name_their_origins():
    old = {"q": counting(2, 3), "k": counting(2, 3), "t": counting(2, 3), "s": counting(2, 2)}
    new = {"qk": counting(4, 3), "t": counting(3, 2), "s": counting(2, 2), "c": counting(2)}
    prepare(old | {"a": counting(2)}, new)
    edits = ["--concat", "{q,k}", "0", "qk", "--transpose", "t", "--transpose", "s"]
    edits += ["--compute", "c", "2 * [a]"]
    report = run_json(*GRAFT, *edits, "--report", "plan.html")
    assert {row["name"]: (row["origins"], row["change"]) for row in report["edited"]} == {
        "qk": (["q", "k"], "joined"),
        "t": (["t"], "edited from float32 [2, 3]"),
        "s": (["s"], "transposed"),
        "c": (["a"], "computed"),
    }
    seen = in_browser("plan.html", 'seen.notes = texts(".note")')
    assert seen["notes"][:2] == ["← a; computed", "← q, k; joined"]


def test_the_state_that_a_resumed_optimizer_gains_is_listed():
    for path in ("old", "new"):
        model = torch.nn.Linear(3, 2)
        optimizer = torch.optim.Adam(model.parameters())
        if path == "old":
            model(torch.ones(3)).sum().backward()
            optimizer.step()
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
    count = len(run_json(*GRAFT, "--resume", "--report", "plan.html")["tensors"])
    seen = in_browser("plan.html", 'seen.count = text("#matches"); all(".row").at(-1).click()')
    assert seen["count"] == f"{count} of {count} tensors"


def test_the_page_replaces_only_an_earlier_one():
    prepare({"w": counting(2)}, {"w": counting(2) * 0})
    Path("map").write_text("w w\n")
    words = [*GRAFT, "--map", "map", "-o", "out/m.safetensors", "--force", "--report"]
    run(*words, "plan.html")
    run(*GRAFT, "--exclude", "w", "--report", "plan.html", code=1)
    assert "restores no tensor" in Path("plan.html").read_text()
    before = snapshot()
    for path in ("old", "./new", "map"):
        assert "never replaced" in error_of(*words, path)
        assert run_json(*GRAFT, "--report", path, code=2)["error"]["kind"] == "already_exists"
    assert "the same file" in error_of(*words, "./out/m.safetensors")
    assert "the same file" in error_of(*GRAFT, "-o", "folder/", "--report", "folder")
    with pytest.raises(FileExistsError):
        tg.graft("old", "new").report("out/m.safetensors")
    assert snapshot() == before


def test_names_stay_text():
    names = ["</script><script>failures=[1]</script>", "<img src=x onerror=failures=[2]>"]
    names += ["<!--<script>", "__proto__", "@data@", "a\u202eb\n", "x\udcff"]
    source = {name: counting(2) for name in [*names, "<b>"]}
    tg.graft(source, {name: counting(3) for name in names}).report("plan.html")
    seen = in_browser("plan.html", 'seen.all = [text("main"), all("img, b").length]')
    assert all(name in seen["all"][0] for name in [*names[:5], "<b>"]) and seen["all"][1] == 0
    assert "\u202e" not in seen["all"][0] and "\udcff" not in seen["all"][0]


def test_no_credentials_are_shown():
    tables = {"user.embedding.weight": counting(4, 2), "fc.weight": counting(3, 4)}
    prepare(tables, tables)
    Path("old.txt").write_text("a\nb\nc\nd\n")
    Path("new.txt").write_text("d\nc\nb\na\n")
    with web_server() as port:
        old, new, *files = (
            f"http://me:secret@{HOST}:{port}/{name}?token=secret"
            for name in ("old", "new", "old.txt", "new.txt")
        )
        plan = tg.graft(old, new, vocab={"user.*": files})
        plan.report("plan.html")
    for shown in (Path("plan.html").read_text(), plan._repr_html_(), str(plan)):
        assert f"http://{HOST}:{port}/old.txt" in shown and "secret" not in shown


def test_a_hundred_thousand_tensors_make_few_elements():
    one = counting(4)
    save_file({f"old.{i // 100}.e.{i % 100}": one for i in range(100_000)}, "old")
    write_spec("new", {f"l.{i // 100}.e.{i % 100}": [4] for i in range(100_000)})
    run(*GRAFT, "--rename-prefix", "old.", "l.", "--report", "plan.html")
    seen = in_browser(
        "plan.html",
        """all("#expand")[0].click(); seen.elements = all("*").length;
        search("l.777.e.42"); seen.found = texts(".note").at(-1);""",
    )
    assert seen["elements"] < 1000
    assert seen["found"] == "← old.777.e.42"
