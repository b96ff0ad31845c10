"""Real architectures from timm, torchvision and PEFT, which the quick suite does without."""

import subprocess
import sys
import types

from support.command import ROOT

PACKAGES = [
    "timm==1.0.32",
    "torchvision==0.28.0",
    "pillow",
    "peft==0.22.0",
    "accelerate==1.16.0",
    "psutil",
]


def install():
    folder = ROOT / "build/zoo"
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--target", folder, *PACKAGES], check=True)
    sys.path.append(str(folder))
    # PyPI's torchvision has its operators for the CUDA build of torch. Its models need none.
    operators = "torchvision._meta_registrations"
    sys.modules[operators] = types.ModuleType(operators)
