"""Checks which parts of the code may depend on which. Prints each violation, and then exits 1."""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder of src/ includes only from earlier lines. Folders on one line do not use each other.
LAYERS = [
    ["base"],
    ["kernels"],
    ["io"],
    ["engine"],
    ["tensor"],
    ["codec"],
    ["checkpoint"],
    ["audit"],
    ["formats"],
    ["output"],
    ["edit"],
    ["match", "inspect", "redis"],
    ["graft", "embeddings"],
    ["port"],
    ["render", "compat"],
    ["cli"],
]
DEPTH = {folder: depth for depth, folders in enumerate(LAYERS) for folder in folders}

# The lowest folder that implements part of each public header.
PUBLIC_HEADERS = {
    "check.h": "base",
    "dtype.h": "base",
    "error.h": "base",
    "job.h": "base",
    "rendering.h": "base",
    "shape.h": "base",
    "shared_text.h": "base",
    "tensor.h": "tensor",
    "checkpoint.h": "checkpoint",
    "audit.h": "audit",
    "checkpoint_reader.h": "formats",
    "files.h": "formats",
    "edit.h": "edit",
    "values.h": "edit",
    "diff.h": "inspect",
    "inspect.h": "inspect",
    "verify.h": "inspect",
    "match.h": "match",
    "embedding_reader.h": "embeddings",
    "embedding_tables.h": "embeddings",
    "embeddings.h": "embeddings",
    "graft.h": "graft",
    "tensorgraft.h": "cli",
}

# The values of `Traits::format`.
FORMAT_NAMES = [
    "dcp",
    "flax",
    "gguf",
    "graphdef",
    "hdf5",
    "keras",
    "npy",
    "npz",
    "onnx",
    "orbax",
    "pickle",
    "pt2",
    "ranks",
    "safetensors",
    "spec",
    "tf",
    "torch",
]

PACKAGE = "tensorgraft"


def cpp_files(root: Path) -> Iterator[tuple[Path, str]]:
    """The path below `root` and the text of each C++ file of the product."""
    for folder in ("include", "src", "python/bindings"):
        for path in sorted((root / folder).rglob("*")):
            if path.suffix in (".h", ".cpp"):
                yield path.relative_to(root), path.read_text(encoding="utf-8")


def python_files(root: Path) -> Iterator[tuple[Path, ast.Module]]:
    """The path below `root` and the syntax tree of each module of the package."""
    for path in sorted((root / "python" / PACKAGE).rglob("*.py")):
        yield path.relative_to(root), ast.parse(path.read_bytes())


def includes(text: str) -> list[str]:
    """Each with its quotes or angle brackets."""
    return re.findall(r'^#include ([<"].+?[>"])', text, re.MULTILINE)


def layer_of(path: Path) -> str | None:
    """None for the bindings, and for a file that the tables above lack."""
    if path.parts[0] == "include":
        return PUBLIC_HEADERS.get(path.name)
    return path.parts[1] if path.parts[0] == "src" and path.parts[1] in DEPTH else None


def header_of(include: str) -> Path:
    name = include[1:-1]
    return Path("include" if name.startswith("tensorgraft/") else "src", name)


def layer_violations(root: Path) -> Iterator[str]:
    for path, text in cpp_files(root):
        if path.parts[0] == "python":
            continue
        if (own := layer_of(path)) is None:
            yield f"{path}: belongs to no layer. Add it to LAYERS or PUBLIC_HEADERS"
            continue
        for include in includes(text):
            header = header_of(include)
            used = layer_of(header) if include.startswith('"') else None
            is_standard = include.startswith("<") and "." not in include
            if path.parts[0] == "include" and header.parts[0] != "include" and not is_standard:
                yield f"{path}: a public header includes {include}"
            elif used and used != own and DEPTH[used] >= DEPTH[own]:
                yield f"{path}: {own} may not include {include}"


def format_folder_of(path: Path) -> str | None:
    return path.parts[2] if path.is_relative_to("src/formats") and len(path.parts) > 3 else None


def private_header_violations(root: Path) -> Iterator[str]:
    """A format's headers are for its own folder, and for the files directly in src/formats."""
    for path, text in cpp_files(root):
        if path.parent == Path("src/formats"):
            continue
        for include in includes(text):
            if format_folder_of(header_of(include)) not in (None, format_folder_of(path)):
                yield f"{path}: {include} is private to its format"


def format_name_violations(root: Path) -> Iterator[str]:
    """Code outside src/formats asks a checkpoint for facts, never for which format it is."""
    name = f'"(?:{"|".join(FORMAT_NAMES)})"'
    test = r"(?:[=!]=|\b(?:compare|contains|starts_with|ends_with)\()"
    comparison = re.compile(rf"{test}\s*{name}|{name}(?:sv?)?\s*[=!]=")
    for path, text in cpp_files(root):
        if not path.is_relative_to("src/formats"):
            code = re.sub(r"(?m)(^|\s)//.*", r"\1", text)
            for found in comparison.finditer(code):
                line = code.count("\n", 0, found.start()) + 1
                yield f"{path}:{line}: compares with a format's name"
    for path, tree in python_files(root):
        for node in ast.walk(tree):
            if not isinstance(node, ast.Compare):
                continue
            # In Python "torch" is also a framework, so the comparison must mention a format.
            code = ast.unparse(node).replace("'", '"')
            if "format" in code and re.search(name, code):
                yield f"{path}:{node.lineno}: compares with a format's name"


def module_of(path: Path) -> str:
    return ".".join(path.with_suffix("").parts[1:]).removesuffix(".__init__")


def imported_names(path: Path, tree: ast.Module) -> Iterator[str]:
    """The dotted name of all that a module imports, in functions and under TYPE_CHECKING too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.parts[1 : -node.level] if node.level else ()
            source = [*package, node.module] if node.module else package
            yield from (".".join([*source, alias.name]) for alias in node.names)


def import_cycles(root: Path) -> Iterator[str]:
    imports = {module_of(path): imported_names(path, tree) for path, tree in python_files(root)}
    modules = {*imports, f"{PACKAGE}._core"}
    # `from a import b` imports the module a.b if there is one, and else the module a.
    graph = {
        module: sorted({name if name in modules else name.rpartition(".")[0] for name in names})
        for module, names in imports.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield "import cycle: " + " -> ".join(reversed(error.args[1]))


def violations(root: Path) -> list[str]:
    rules = (layer_violations, private_header_violations, format_name_violations, import_cycles)
    return [violation for rule in rules for violation in rule(root)]


if __name__ == "__main__":
    project = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent
    sys.exit("\n".join(violations(project)) or 0)
