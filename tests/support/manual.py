"""Takes the examples out of the README, the docs and the help texts, and runs them."""

import contextlib
import io
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

from support.command import PROGRAM, ROOT, run
from support.cpp_projects import run_snippet

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
GUIDES = [page for page in PAGES if page.parent.name == "guides"]
BLOCK = re.compile(
    r"^```(\w*)\n(.*?)^```$|(?<=\n\n)(    [^\n]*\n(?:\n?    [^\n]*\n)*)", re.M | re.S
)
# tests/slow runs the examples that name a published model, and tests/remote those with a store.
NEEDS_HUB = re.compile(r"distilbert/|HuggingFaceTB/")
NEEDS_STORE = re.compile(r"s3://")
# An output that shows one of these comes with an exit code other than 0.
REFUSAL = re.compile(r"^(To settle this|Different:|Problems in|error:|lost )", re.M)


class Block(NamedTuple):
    language: str
    text: str


class Command(NamedTuple):
    line: str
    # What the page says that it prints, or nothing if it does not say.
    shown: str = ""


def blocks_in(page):
    return [
        Block(language, fenced or textwrap.dedent(indented))
        for language, fenced, indented in BLOCK.findall(page.read_text())
    ]


def commands_in(text):
    """Without the synopses, whose operands are in capitals."""
    text = text.replace("\\\n", "")
    if text.startswith("$ "):
        steps = re.findall(r"^\$ ([^\n]*)\n(.*?)(?=^\$ |\Z)", text, re.M | re.S)
        return [Command(*step) for step in steps]
    lines = re.findall(r"^(?:tensorgraft (?!(?:embeddings )?[\w-]+ [A-Z])|cp ).*", text, re.M)
    return [Command(line) for line in lines if "completions" not in line]


def separate_examples():
    """The commands and programs outside the guides, which do not build on each other."""
    blocks = [block for page in PAGES if page not in GUIDES for block in blocks_in(page)]
    return [each for each in blocks if each.language in ("python", "cpp") or commands_in(each.text)]


def assert_shows(shown, printed):
    """`...` stands for any text within its line, and alone on a line for any lines."""
    pattern = "".join(
        "(?s:.*)" if line == "...\n" else re.escape(line).replace(re.escape("..."), ".*")
        for line in shown.splitlines(keepends=True)
    )
    assert re.fullmatch(pattern, printed), f"The page shows\n{shown}\nand not\n{printed}"


def run_commands(text):
    path = os.pathsep.join([str(Path(PROGRAM).parent), f"{sys.prefix}/bin", os.environ["PATH"]])
    folder = "."
    for line, shown in commands_in(text):
        done = subprocess.run(
            ["bash", "-c", line],
            cwd=folder,
            env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "python")},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        assert bool(done.returncode) == bool(REFUSAL.search(shown)), f"{line}\n{done.stdout}"
        if shown:
            assert_shows(shown, done.stdout)
        if line.startswith("cd "):
            folder = line.removeprefix("cd ")


def follow(blocks, names=(), server=None):
    """Does what a reader does, in the current directory. `server` stands for localhost's Redis."""
    names = dict(names)
    for language, text in blocks:
        if server:
            text = re.sub(r"redis://localhost(:6379)?", server.url, text)
            text = text.replace('"localhost", 6379', f'"127.0.0.1", {server.port}')
        if language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(text, names)
        elif language == "text":
            assert_shows(text, printed.getvalue())
        elif language == "cpp":
            run_snippet(text)
        else:
            run_commands(text)


def help_texts(*command):
    """Of each command that has no sub-commands."""
    text = run(*command, "--help").stdout
    if "\nCommands:\n" not in text:
        return {command: text}
    names = re.findall(r"^  (\w+)  ", text, re.M)
    return {key: value for name in names for key, value in help_texts(*command, name).items()}
