"""What a remote conversion is measured against: a download in concurrent ranges, with s3fs."""

import os
from concurrent.futures import ThreadPoolExecutor

import s3fs

CONNECTIONS = 32
RANGE_BYTES = 8 << 20


def download(url: str, path: str) -> None:
    store = s3fs.S3FileSystem(config_kwargs={"max_pool_connections": CONNECTIONS})
    size = store.size(url)
    with open(path, "wb") as file, ThreadPoolExecutor(CONNECTIONS) as pool:
        os.posix_fallocate(file.fileno(), 0, size)

        def fetch(start: int) -> None:
            content = store.cat_file(url, start=start, end=min(start + RANGE_BYTES, size))
            os.pwrite(file.fileno(), content, start)

        list(pool.map(fetch, range(0, size, RANGE_BYTES)))
