"""Takes the examples out of the README, the docs and the help texts."""

import re
import textwrap
from typing import NamedTuple

from support.command import ROOT, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(
    r"^```(\w*)\n(.*?)^```$|(?<=\n\n)(    [^\n]*\n(?:\n?    [^\n]*\n)*)", re.M | re.S
)


class Command(NamedTuple):
    line: str
    # What the page says that it prints, where `...` stands for any lines; None if it does not say.
    shown: str | None

    def agrees_with(self, printed):
        if self.shown is None:
            return True
        lines = self.shown.splitlines(keepends=True)
        pattern = "".join(".*" if line == "...\n" else re.escape(line) for line in lines)
        return re.fullmatch(pattern, printed, re.S) is not None


def blocks_in(page):
    """The language and the text of each block of code."""
    return [
        (language, fenced or textwrap.dedent(indented))
        for language, fenced, indented in BLOCK.findall(page.read_text())
    ]


def commands_in(block):
    """Without the synopses, whose operands are in capitals."""
    block = block.replace("\\\n", "")
    if block.startswith("$ "):
        steps = re.findall(r"^\$ ([^\n]*)\n(.*?)(?=^\$ |\Z)", block, re.M | re.S)
        return [Command(line, shown or None) for line, shown in steps]
    lines = re.findall(r"^(?:tensorgraft (?!\w+ [A-Z])|cp ).*", block, re.M)
    return [Command(line, None) for line in lines if "completions" not in line]


def help_texts(*command):
    """Of each command that has no sub-commands."""
    text = run(*command, "--help").stdout
    if "\nCommands:\n" not in text:
        return {command: text}
    names = re.findall(r"^  (\w+)  ", text, re.M)
    return {key: value for name in names for key, value in help_texts(*command, name).items()}
