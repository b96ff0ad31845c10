"""Prints docs/reference/flags.md from the program's own help.

Usage: flag_reference.py PROGRAM
"""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

INTRODUCTION = """\
# Flags

This page lists every command with its flags, as `tensorgraft COMMAND --help` does. `make docs`
writes it from the program. A flag that takes a glob may be repeated.
[Commands](commands.md) explains the paths, globs and exit codes.
"""

Flags = dict[str, str]


class Command(NamedTuple):
    name: str
    summary: str
    usage: str
    # By title.
    groups: dict[str, Flags]
    example: str


def commands_below(program: str, *words: str) -> Iterator[Command]:
    text = subprocess.check_output([program, *words, "--help"], text=True)
    if "\nCommands:\n" in text:
        for name in re.findall(r"^  (\w+)  ", text, re.M):
            yield from commands_below(program, *words, name)
        return
    summary, usage, *sections, example = text.split("\n\n")
    groups = {
        section.partition(":\n")[0]: dict(re.findall(r"^  (.+?)  +(.+)", section, re.M))
        for section in sections
    }
    example = re.sub(r"^  ", "", example.removeprefix("Example:\n"), flags=re.M)
    yield Command(" ".join(words), summary, usage.removeprefix("Usage: "), groups, example)


def shared_groups(commands: list[Command]) -> dict[str, Flags]:
    """The groups that several commands have, each as the command with most of its flags has it."""
    groups = [group for command in commands for group in command.groups.items()]
    uses = Counter(title for title, _ in groups)
    return {
        title: max((flags for other, flags in groups if other == title), key=len)
        for title in uses
        if uses[title] > 1 and title != "Options"
    }


def heading_of(title: str) -> str:
    return re.split(r",| \(", title)[0]


def table(flags: Flags) -> str:
    def cell(text: str) -> str:
        return re.sub(r"([|*\\\[])", r"\\\1", text)

    rows = [
        "| `" + flag.replace("|", r"\|") + f"` | {cell(text)} |\n" for flag, text in flags.items()
    ]
    return "| Flag | Meaning |\n|---|---|\n" + "".join(rows)


def section(command: Command, shared: dict[str, Flags]) -> Iterator[str]:
    yield f"## {command.name}\n"
    yield f"{command.summary}.\n"
    yield f"    {command.usage}\n"
    links = []
    for title, flags in command.groups.items():
        if title not in shared:
            yield table(flags)
            continue
        heading = heading_of(title)
        link = f"[{heading}](#{heading.lower().replace(' ', '-')})"
        left_out = [f"`{flag}`" for flag in shared[title] if flag not in flags]
        links.append(f"{link} (except {', '.join(left_out)})" if left_out else link)
    if links:
        yield f"It takes the flags under {', '.join(links)}. For example:\n"
    yield f"```sh\n{command.example}```\n"


def page(program: str) -> Iterator[str]:
    commands = list(commands_below(program))
    shared = shared_groups(commands)
    yield INTRODUCTION
    for command in commands:
        yield from section(command, shared)
    yield "## Flags that commands share\n"
    for title, flags in shared.items():
        yield f"### {heading_of(title)}\n"
        if title != heading_of(title):
            yield f"{title}:\n"
        yield table(flags)


if __name__ == "__main__":
    print(*page(sys.argv[1]), sep="\n", end="")
