"""Types into the real shells, presses Tab, and looks at the command that would run."""

import os
import re
import shlex
from pathlib import Path

import pexpect
import pytest

from support.command import PROGRAM, error_of, run

# Each loads the completions, and then stands in for the program to show what it is given.
SHELLS = {
    "bash": ("bash --norc --noprofile", "source <(tensorgraft completions bash)"),
    "zsh": ("zsh -f", "autoload compinit; compinit -uD; source <(tensorgraft completions zsh)"),
    "zsh-fpath": (
        "zsh -f",
        "tensorgraft completions zsh >_tensorgraft; fpath+=$PWD; autoload compinit; compinit -uD",
    ),
    "fish": ("fish --no-config", "tensorgraft completions fish | source"),
}

TYPED = {
    "conv\t": "convert",
    "embeddings roll\t": "embeddings rollback",
    "convert a b --drop-o\t": "convert a b --drop-optimizer",
    "convert a b --to safet\t": "convert a b --to safetensors",
    "convert a b --to=safet\t": "convert a b --to=safetensors",
    "convert a b --cast bf\t": "convert a b --cast bfloat16",
    "convert s3://a/b 'c d' --move x:y z --ties r\t": (
        "convert s3://a/b 'c d' --move x:y z --ties record"
    ),
    "ls my\t": "ls 'my model.pt'",
    "convert a b --rules my\t": "convert a b --rules 'my model.pt'",
    "completions z\t": "completions zsh",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(shell, tmp_path):
    command, setup = SHELLS[shell]
    Path("my model.pt").touch()
    Path("bin").mkdir()
    Path("bin/tensorgraft").symlink_to(PROGRAM)
    environment = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "HOME": str(tmp_path)}
    terminal = pexpect.spawn(
        command,
        env=environment | {"TERM": "vt100"},
        encoding="utf-8",
        dimensions=(24, 400),
        timeout=120,
    )
    try:
        bindings = "bindkey -e; " if shell.startswith("zsh") else ""
        terminal.sendline(f"{bindings}{setup}; printf 'rea%s\\n' dy")
        terminal.expect("ready")
        for typed, completed in TYPED.items():
            # Ctrl-A goes to the start of the line, to print the words rather than run them.
            terminal.sendline(f"tensorgraft {typed} END\x01printf '<%s>' ")
            terminal.expect("<tensorgraft>(.*)<END>")
            assert re.findall("<(.*?)>", terminal.match[1]) == shlex.split(completed)
    finally:
        terminal.close(force=True)


def candidates(*words):
    lines = run("completions", "--candidates", input="".join(f"{w}\0" for w in words)).stdout
    return {line.split("\t")[0] for line in lines.splitlines()}


def test_every_flag_in_help_is_offered():
    for command in candidates(""):
        if command != "embeddings":
            shown = re.findall(r"^  (?:-., )?(--[\w-]+)", run(command, "--help").stdout, re.M)
            assert candidates(command, "-") == {*shown, "--help"}


def test_a_flag_is_not_offered_as_a_value():
    assert candidates("convert", "--move", "a", "-") == set()
    assert candidates("convert", "--", "-") == set()
    assert candidates("nonsense", "") == set()


def test_an_unknown_shell_is_an_error():
    assert "bash, zsh or fish" in error_of("completions", "csh")
