"""TLS, ACL users and passwords."""

import re
import subprocess

import pytest

from support.command import ROOT, run
from support.exports import assert_live, export, failure_of, save_users
from support.servers import HOST, Server

PASSWORD = "s3cret/@:#?word"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Two authorities, and the first one's certificates for `localhost` and for a client."""
    folder = tmp_path_factory.mktemp("tls")
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    for name, extra in [
        ("ca", []),
        ("stranger", []),
        ("server", [*signed, "-addext", "subjectAltName=DNS:localhost"]),
        ("client", signed),
    ]:
        command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()  # noqa: SIM905
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run([*command, *extra], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def secured(keys):
    """Its user `loader` has just the rights that the guide asks for."""
    settings = ["--tls-port", "PORT", "--tls-ca-cert-file", keys / "ca.crt"]
    settings += ["--tls-cert-file", keys / "server.crt", "--tls-key-file", keys / "server.key"]
    [rights] = re.findall(
        r"ACL SETUSER loader on >\S+ (.*)", (ROOT / "docs/reference/embeddings.md").read_text()
    )
    with Server(*settings) as server:
        server.db.execute_command("ACL", "SETUSER", "loader", "on", f">{PASSWORD}", *rights.split())
        yield server


def identity(keys):
    return ["--cert", keys / "client.crt", "--key", keys / "client.key"]


def test_an_acl_user_over_tls(secured, keys, monkeypatch):
    rows = save_users("model", 30_000)
    flags = ["--cacert", keys / "ca.crt", *identity(keys)]
    url = f"rediss://loader@localhost:{secured.other_port}"
    monkeypatch.setenv("TENSORGRAFT_REDIS_PASSWORD", PASSWORD)
    for words in [
        ["export", "model", url, "--version", "1", "--ttl", "1h"],
        ["export", "model", url, "--version", "2", "--layout", "blocks", "--json"],
        ["get", url, "input_layer/user_id_embedding", 7],
        ["verify", "model", url],
        ["rollback", url],
        ["prune", url, "--keep", "0"],
        ["versions", url],
    ]:
        done = run("embeddings", *words, *flags)
        assert "s3cret" not in done.stdout
        assert done.stderr == ""
    assert_live(secured.db, "1", rows)
    assert b"s3cret" not in secured.db.get("tg:1:manifest")
    assert "NOPERM" in failure_of("export", "model", url, "--prefix", "other", *flags)


def test_tls_trusts_only_the_right_name_and_authority(secured, keys):
    def cause(url, *flags):
        return failure_of("versions", f"{url}:{secured.other_port}", *flags)

    trusted = ["--cacert", keys / "ca.crt"]
    assert "not for the host name" in cause(f"rediss://{HOST}", *trusted, *identity(keys))
    assert "not trusted" in cause("rediss://localhost", *identity(keys))
    assert "not trusted" in cause("rediss://localhost", "--cacert", keys / "stranger.crt")
    assert "--cert" in cause("rediss://localhost", *trusted)
    assert "rediss://" in cause("redis://localhost")
    assert "not for TLS" in cause("redis://localhost", *trusted)
    assert "No such file" in cause("rediss://localhost", "--cacert", "absent.crt")


def test_passwords(server, monkeypatch):
    rows = save_users("model", 20)
    server.db.config_set("requirepass", PASSWORD)
    for login in [PASSWORD, "s3cret%2F%40%3a%23%3Fword"]:
        result = export("model", f"redis://:{login}@{HOST}:{server.port}")
        assert result["destination"] == server.url
    assert "TENSORGRAFT_REDIS_PASSWORD" in failure_of("export", "model", server.url)
    monkeypatch.setenv("REDISCLI_AUTH", "s3cret-but-wrong")
    message = failure_of("export", "model", server.url)
    assert "password is wrong" in message
    assert "s3cret" not in message
    assert_live(server.db, result["version"], rows)


@pytest.mark.parametrize(
    "words",
    [
        ["versions", "redis://:s3cret@{}/x"],
        ["versions", "redis://s3cret@{}"],
        ["versions", "redis://user:s3cret"],
        ["versions", "redis://{}?password=s3cret"],
        ["versions", "http://:s3cret@{}"],
        ["versions", "redis://:s3cret@{}"],
        ["versions", "extra", "redis://:s3cret@{}"],
        ["export", "redis://:s3cret@{}", "model"],
    ],
)
def test_no_mistake_prints_the_password(words):
    # Without AUTH, a server quotes the arguments in its error.
    with Server("--rename-command", "AUTH", "") as server:
        message = failure_of(*(word.format(f"{HOST}:{server.port}") for word in words))
    assert "s3cret" not in message


@pytest.mark.parametrize("url", ["redis://{}", "redis://{}/2", "redis://:s3cret@{}"])
def test_a_sentinel_names_its_primaries(server, url):
    with Server("--sentinel") as sentinel:
        sentinel.db.execute_command("SENTINEL", "MONITOR", "shop", HOST, server.port, 1)
        message = failure_of("versions", url.format(f"{HOST}:{sentinel.port}"))
    assert "this is a Sentinel" in message
    assert f"'shop' at {HOST}:{server.port}" in message
