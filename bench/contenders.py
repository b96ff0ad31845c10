"""The contenders that many jobs share."""

from dataclasses import replace
from pathlib import Path

from bench.harness import PROGRAM, Contender, Contest, Workspace


def copy(source: Path, workspace: Workspace, within: float, sync: bool = False) -> Contender:
    """A floor that copies all the files in the source's folder."""
    command: list[str | Path] = [
        "cp",
        "--reflink=never",
        *source.parent.iterdir(),
        workspace.output,
    ]
    if not sync:
        return Contender("cp", command, within=within)
    then_sync = ["sh", "-c", '"$@" && sync "$0"/*', str(workspace.output)]
    return Contender("cp and sync", [*then_sync, *command], within=within)


def convert(source: Path, output: Path, *flags: str, sync: bool = False) -> Contender:
    words = [*flags] if sync else [*flags, "--no-sync"]
    return Contender("tensorgraft", [PROGRAM, "convert", source, output, *words])


def limited(ours: Contender) -> Contender:
    """The same, with 128 MiB of memory at most."""
    return replace(ours, command=["prlimit", f"--data={128 << 20}", *ours.command])


def cat(source: Path, within: float) -> Contender:
    """A floor that reads all the files in the source's folder."""
    command = ["sh", "-c", 'cat "$0"/* >/dev/null', str(source.parent)]
    return Contender("cat", command, within=within)


def with_floor(contest: Contest, floor: Contender) -> Contest:
    return replace(contest, others=[*contest.others, floor])
