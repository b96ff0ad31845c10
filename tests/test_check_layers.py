"""scripts/check_layers.py, on small trees that each break one rule."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "scripts" / "check_layers.py"

# Everything here is allowed, though it comes close to a rule.
ALLOWED = {
    "include/tensorgraft/edit.h": '#include <string>\n#include "tensorgraft/checkpoint.h"',
    "src/edit/a.cpp": '#include "edit/a.h"\n#include "formats/reader.h"\n// format == "tf"',
    "src/codec/a.cpp": "#include <redis/other.h>",
    "src/formats/registry.cpp": '#include "formats/torch/torch.h"\nbool is = format == "tf";',
    "src/formats/torch/a.cpp": '#include "formats/torch/torch.h"\n#include "formats/reader.h"',
    "python/bindings/a.cpp": '#include "cli/run.h"\ntensor.def_static("spec", make);',
    "python/tensorgraft/__init__.py": "from tensorgraft import _a\nVERSION = 1",
    "python/tensorgraft/_a.py": "from tensorgraft import _b, _core\nframework == 'torch'",
    "python/tensorgraft/_b.py": "import sys",
}

CYCLE = "import cycle: "
COMPARES = "compares with a format's name"
VIOLATIONS = [
    ("src/base/b.h", '#include "io/path.h"', 'base may not include "io/path.h"'),
    ("src/match/b.h", '#include "inspect/a.h"', "match may not include"),
    ("src/tensor/b.h", '#include "tensorgraft/checkpoint.h"', "tensor may not include"),
    ("src/audit/b.h", '#include "formats/reader.h"', "audit may not include"),
    ("src/new/b.h", "", "belongs to no layer"),
    ("include/tensorgraft/new.h", "", "belongs to no layer"),
    ("include/tensorgraft/job.h", '#include "base/box.h"', "a public header includes"),
    ("include/tensorgraft/job.h", "#include <zlib.h>", "a public header includes"),
    ("src/graft/b.cpp", '#include "formats/torch/tree.h"', "is private to its format"),
    ("src/formats/gguf/b.cpp", '#include "formats/torch/tree.h"', "is private to its format"),
    ("python/bindings/b.cpp", '#include "formats/spec/spec.h"', "is private to its format"),
    ("src/graft/b.cpp", '// A comment.\nif (format ==\n "tf") {}', f"b.cpp:2: {COMPARES}"),
    ("src/graft/b.cpp", 'return "torch" != format;', COMPARES),
    ("python/bindings/b.cpp", 'format.starts_with("npz");', COMPARES),
    ("python/tensorgraft/_b.py", "checkpoint.format in ('tf', 'spec')", COMPARES),
    ("python/tensorgraft/_b.py", "def f():\n    import tensorgraft._a", CYCLE),
    ("python/tensorgraft/_b.py", "if TYPE_CHECKING:\n    from tensorgraft._a import A", CYCLE),
    ("python/tensorgraft/_b.py", "from . import _a", CYCLE),
    ("python/tensorgraft/_b.py", "from tensorgraft import VERSION", CYCLE),
]


def check(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    done = subprocess.run([sys.executable, SCRIPT, root], capture_output=True, text=True)
    return done.returncode, done.stderr.splitlines()


def test_allowed_dependencies_pass(tmp_path):
    assert check(tmp_path, ALLOWED) == (0, [])


@pytest.mark.parametrize(("name", "text", "message"), VIOLATIONS)
def test_a_violation_is_reported(tmp_path, name, text, message):
    code, [line] = check(tmp_path, ALLOWED | {name: text})
    assert code == 1 and message in line
