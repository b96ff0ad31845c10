"""Checks that each folder of src/ includes only from the folders above it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Folders on one line are peers, and do not use each other.
LAYERS = [
    ["base"],
    ["kernels"],
    ["io"],
    ["engine"],
    ["tensor"],
    ["codec"],
    ["checkpoint"],
    ["formats", "audit"],
    ["output"],
    ["edit"],
    ["match", "inspect", "redis"],
    ["graft", "embeddings"],
    ["render", "compat"],
    ["cli"],
]
DEPTH = {folder: depth for depth, folders in enumerate(LAYERS) for folder in folders}

# The folder that implements each public header.
PUBLIC_HEADERS = {
    "error.h": "base",
    "dtype.h": "base",
    "shape.h": "base",
    "shared_text.h": "base",
    "job.h": "tensor",
    "tensor.h": "tensor",
    "checkpoint.h": "tensor",
    "files.h": "formats",
    "checkpoint_reader.h": "formats",
    "edit.h": "edit",
    "inspect.h": "inspect",
    "values.h": "inspect",
    "diff.h": "inspect",
    "verify.h": "inspect",
    "match.h": "match",
    "graft.h": "graft",
    "embeddings.h": "embeddings",
    "tensorgraft.h": "cli",
}

ROOT = Path(__file__).parent.parent


def includes(path: Path) -> list[str]:
    return re.findall(r'^#include ([<"].+[>"])', path.read_text(encoding="utf-8"), re.MULTILINE)


def faults() -> Iterator[str]:
    public = {path: PUBLIC_HEADERS[path.name] for path in ROOT.glob("include/tensorgraft/*.h")}
    private = {path: path.relative_to(ROOT).parts[1] for path in ROOT.glob("src/*/**/*.*")}
    for path, own in sorted((public | private).items()):
        for include in includes(path):
            first, _, rest = include[1:-1].partition("/")
            is_standard = include.startswith("<") and "." not in include
            if path in public and first != "tensorgraft" and not is_standard:
                yield f"{path}: a public header includes {include}"
            elif include.startswith('"'):
                used = PUBLIC_HEADERS[rest] if first == "tensorgraft" else first
                if used != own and DEPTH[used] >= DEPTH[own]:
                    yield f"{path}: {own} may not include {include}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
