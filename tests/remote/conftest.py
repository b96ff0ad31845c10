import os
import shutil
import uuid
from pathlib import Path
from unittest import mock

import pytest

from support.object_store import HOST, client, environment, seaweedfs
from support.proxy import Proxy


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweedfs")
    with (
        mock.patch.dict(os.environ, environment(f"http://{HOST}:9"), clear=True),
        seaweedfs(folder) as port,
    ):
        yield port
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def endpoint(s3_port):
    """All that tensorgraft asks of S3, here or in a child process, goes through this proxy."""
    with Proxy(s3_port) as proxy, mock.patch.dict(os.environ, environment(proxy.url), clear=True):
        yield proxy


@pytest.fixture(autouse=True)
def proxy(endpoint):
    endpoint.reset()
    yield endpoint
    endpoint.reset()


class Prefix:
    """A test's own part of the bucket, reached past the proxy. `prefix / name` is a URL."""

    def __init__(self, port):
        self.files = client(f"http://{HOST}:{port}")
        self.name = uuid.uuid4().hex[:8]
        self.root = f"bucket/{self.name}"

    def __truediv__(self, name):
        return f"s3://{self.root}/{name}"

    def put(self, path):
        for file in [Path(path), *Path(path).rglob("*")]:
            if file.is_file():
                self.files.put_file(str(file), self / file)
        return self / path

    def snapshot(self, folder=""):
        top = f"{self.root}/{folder}".rstrip("/")
        # SeaweedFS lists a directory that has been emptied.
        paths = [path for path in self.files.find(top) if path != top and path[-1] != "/"]
        return {path[len(top) + 1 :]: self.files.cat_file(path) for path in paths}

    def unfinished_uploads(self):
        uploads = self.files.list_multipart_uploads("bucket")
        return [upload["Key"] for upload in uploads if upload["Key"].startswith(self.name)]


@pytest.fixture
def s3(s3_port):
    return Prefix(s3_port)
