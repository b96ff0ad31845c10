"""Installs the wheel, and what git has committed, into clean venvs outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import ROOT, output_of
from support.servers import Server

OLD, NEW = ROOT / "examples/recsys/old", ROOT / "examples/recsys/new"
SYSTEM_LIBRARIES = {"libc", "libm", "libdl", "libpthread", "librt", "libstdc++", "libgcc_s"}
SYSTEM_LIBRARIES |= {"ld-linux-x86-64", "ld-linux-aarch64"}

BESIDE_THE_FRAMEWORKS = """
import ctypes, keras, numpy as np, pytest
tg = tensorgraft
assert "site" in tg.__file__

old = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
new = torch.nn.Sequential(torch.nn.Linear(4, 3))
old.save("old.keras")
tg.restore(new, "old.keras", auto=True)
np.testing.assert_allclose(new(torch.ones(1, 4)).detach(), old(np.ones((1, 4))), atol=1e-6)

def cancel(*_):
    raise ZeroDivisionError

# Each library's exceptions pass through its own code and back, and none stays in flight.
pytest.raises(tg.MissingFileError, tg.open, "./missing")
pytest.raises(ZeroDivisionError, tg.load, "old.keras", progress=cancel)
pytest.raises(RuntimeError, torch.matmul, torch.ones(2), torch.ones(3))
pytest.raises(tensorflow.errors.InvalidArgumentError, tensorflow.add, [1, 2], [1, 2, 3])
assert ctypes.CDLL("libstdc++.so.6")._ZSt19uncaught_exceptionsv() == 0
"""


@pytest.fixture(autouse=True)
def without_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output_of("make", "-C", ROOT, "wheel", f"WHEEL_BUILD={folder}", f"DIST={folder}/dist")
    return folder


@pytest.fixture(scope="module")
def wheel(work):
    [path] = (work / "dist").iterdir()
    return path


@pytest.fixture(scope="module")
def site(work, wheel):
    """The wheel's files, for the Python that has the frameworks."""
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", work / "site"]
    output_of(*install, wheel, "nanobind-backend")
    return work / "site"


def assert_runs_the_warm_start():
    flags = ["--rename-prefix", "dnn/", "tower/", "--resize", "*weights"]
    flags += ["--exclude", "tower/layer_2/*", "-o", "a/m"]
    assert "20 of 27" in output_of("venv/bin/tensorgraft", "graft", OLD, "--into", NEW, *flags)
    example = ROOT / "examples/python/warm_start.py"
    assert "20 of 27" in output_of("venv/bin/python", example, OLD, NEW, "b/m")
    data = "m.data-00000-of-00001"
    assert Path("a", data).read_bytes() == Path("b", data).read_bytes()

    # The program finds the Python of its own environment, which lacks the extra.
    done = subprocess.run(["venv/bin/tensorgraft", "ls", "memory://a"], capture_output=True, env={})
    assert b"a package is missing" in done.stderr and b"tensorgraft[remote]" in done.stderr

    [package] = Path("venv").glob("lib/*/site-packages/tensorgraft")
    assert {"py.typed", "_core.pyi"} <= set(os.listdir(package))
    [extension] = package.glob("*.so")
    for binary in ("venv/bin/tensorgraft", extension):
        dynamic = output_of("readelf", "--dynamic", binary)
        assert "PATH)" not in dynamic
        needed = re.findall(r"NEEDED.*\[([^.]+)\.so", dynamic)
        assert needed and set(needed) <= SYSTEM_LIBRARIES


def test_a_git_url_installs():
    output_of(sys.executable, "-m", "venv", "venv")
    output_of("venv/bin/pip", "install", f"git+file://{ROOT}")
    assert_runs_the_warm_start()


def test_auditwheel_accepts_the_wheel_for_an_old_glibc(work, wheel):
    """It needs micromamba."""
    assert "-cp310-abi3-" in wheel.name
    verdict = output_of(work / "venv/bin/auditwheel", "show", wheel)
    assert int(re.search(r'tag:\s+"manylinux_2_(\d+)', verdict)[1]) <= 28


@pytest.mark.parametrize("python", ["oldest", "ours"])
def test_the_wheel_installs_without_a_compiler(work, wheel, python):
    interpreter = {"oldest": work / "toolchain/bin/python3.10", "ours": sys.executable}[python]
    output_of(interpreter, "-m", "venv", "venv")
    output_of(
        "venv/bin/pip", "install", "--only-binary=:all:", wheel, env=os.environ | {"PATH": ""}
    )
    assert_runs_the_warm_start()


@pytest.mark.parametrize(
    "imports", ["tensorgraft,torch,tensorflow", "tensorflow,torch,tensorgraft"]
)
def test_the_wheel_works_beside_the_frameworks(site, imports):
    script = f"import {imports}{BESIDE_THE_FRAMEWORKS}"
    output_of(sys.executable, "-c", script, env=os.environ | {"PYTHONPATH": str(site)})


@pytest.mark.parametrize(
    "bundle", ["pki/tls/certs/ca-bundle.crt", "ssl/ca-bundle.pem", "ssl/certs/ca-certificates.crt"]
)
def test_the_wheel_finds_the_certificates_of_other_distributions(site, bundle):
    """The command sees an /etc of its own, and nothing of Debian's /usr/lib/ssl."""
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=a"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate"
    output_of(*request.split())
    trusted = Path("certificate").absolute()
    settings = ["--tls-port", "PORT", "--tls-auth-clients", "no", "--tls-cert-file", trusted]

    def connect(**environment):
        script = 'mount -t tmpfs none /usr/lib/ssl && mount --bind etc /etc && exec "$@"'
        as_root = ["--map-root-user"] if os.geteuid() else []
        command = ["unshare", *as_root, "--mount", "sh", "-c", script, "sh"]
        command += [site / "bin/tensorgraft", "embeddings", "versions"]
        command += [f"rediss://127.0.0.1:{server.other_port}"]
        environment["PATH"] = os.environ["PATH"]
        return subprocess.run(command, capture_output=True, text=True, env=environment)

    with Server(*settings, "--tls-key-file", trusted.with_name("key")) as server:
        Path("etc", bundle).parent.mkdir(parents=True)
        assert "certificate" in connect().stderr
        Path("etc", bundle).write_bytes(trusted.read_bytes())
        assert connect().returncode == 0
        # Whoever names the authorities has ruled the system's out.
        assert "certificate" in connect(SSL_CERT_FILE="/dev/null").stderr
