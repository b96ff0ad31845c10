import pytest

from support.servers import Server


@pytest.fixture(autouse=True)
def no_ambient_password(monkeypatch):
    monkeypatch.delenv("TENSORGRAFT_REDIS_PASSWORD", raising=False)
    monkeypatch.delenv("REDISCLI_AUTH", raising=False)


@pytest.fixture
def server():
    with Server() as started:
        yield started
