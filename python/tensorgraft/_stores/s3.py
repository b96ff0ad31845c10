"""s3://. Beyond what fsspec offers, every answer is checked for its range and version, and a new
object is a multipart upload: its parts go up at once, and it is hidden until it is completed."""

from __future__ import annotations

import functools
import json
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import fsspec
from fsspec.asyn import sync

from tensorgraft._stores.backend import (
    CONNECTIONS,
    Backend,
    Info,
    Listing,
    UploadBody,
    Writer,
    changed,
    file_system,
)
from tensorgraft._stores.failures import attempt
from tensorgraft._stores.ranges import range_header, receive

# The metadata key that records which upload made an object.
_MARK = "tensorgraft-upload"


class S3(Backend):
    def __init__(self, url: str) -> None:
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        # Turn off the retries of botocore and s3fs, which would multiply with ours.
        config = {"max_pool_connections": CONNECTIONS, "retries": {"total_max_attempts": 1}}
        self.files, self.path = file_system(url, config_kwargs=config | configured)
        self.files.retries = 1
        bucket, key, self._version_id = self.files.split_path(self.path)
        self._object = {"Bucket": bucket, "Key": key}

    def call(self, method: str, **arguments: Any) -> Any:
        """Calls an S3 method on this object or, with `Key=None`, on its bucket."""
        shared = (self.files.s3_additional_kwargs, self.files.req_kw)
        given = {
            name: value for name, value in (self._object | arguments).items() if value is not None
        }
        return self.files.call_s3(method, *shared, **given)

    def describe(self, details: dict[str, Any]) -> Info:
        version = details.get("ETag", "").strip('"')
        return Info(details["type"] == "directory", details["size"], version, is_pinned=True)

    def info(self) -> Info:
        return self.describe(self.files.info(self.path, refresh=True))

    def listing(self) -> Listing | None:
        return super().listing() if self._object["Bucket"] else None

    async def _read(self, opened: Info, offset: int, size: int) -> bytearray:
        version = {"VersionId": self._version_id} if self._version_id else {}
        arguments = self._object | version | self.files.req_kw
        try:
            response = await self.files._call_s3(
                "get_object", Range=range_header(offset, size), **arguments
            )
        except OSError as error:
            if isinstance(error, FileNotFoundError) or "InvalidRange" in str(error.__cause__):
                raise changed() from None
            raise
        body = response["Body"]
        try:
            headers = response["ResponseMetadata"]["HTTPHeaders"]
            return await receive(headers, body, opened, offset, size)
        finally:
            body.close()

    def read(self, opened: Info, offset: int, size: int) -> bytearray:
        content: bytearray = sync(self.files.loop, self._read, opened, offset, size)
        return content

    def put(self, content: bytes) -> None:
        self.call("put_object", Body=content)

    def writer(self, scratch: str) -> Writer:
        return _Multipart(self)

    def holds(self, ticket: str, scratch: str) -> bool:
        try:
            return bool(
                self.call("list_parts", UploadId=json.loads(ticket)["id"], MaxParts=1).get("Parts")
            )
        except FileNotFoundError:
            return False

    def publish(self, ticket: str, scratch: str) -> None:
        upload = json.loads(ticket)
        parts = [{"PartNumber": n, "ETag": tag} for n, tag in enumerate(upload["parts"], 1)]
        try:
            self.call(
                "complete_multipart_upload", UploadId=upload["id"], MultipartUpload={"Parts": parts}
            )
        except FileNotFoundError:
            # An earlier attempt may have got through.
            metadata = self.call("head_object")["Metadata"]
            if upload["mark"] not in metadata.values():
                raise
        self.files.invalidate_cache(self.path)

    def discard(self, ticket: str, scratch: str) -> None:
        self.abort(json.loads(ticket)["id"])

    def abort(self, upload: str, **arguments: Any) -> None:
        with suppress(FileNotFoundError):
            self.call("abort_multipart_upload", UploadId=upload, **arguments)

    def sweep(self, urls: list[str]) -> None:
        def surely(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            return attempt("remove it", urls[0], functools.partial(call, *arguments, **keywords))

        within = {"Key": None, "Prefix": self._object["Key"] + "/", "MaxKeys": 1000}
        while notes := surely(self.call, "list_objects_v2", **within).get("Contents"):
            batch = {"Objects": [{"Key": note["Key"]} for note in notes], "Quiet": True}
            removal = surely(self.call, "delete_objects", Key=None, Delete=batch)
            if len(notes) < 1000 or removal.get("Errors"):
                break
        keys = [self.files.split_path(url)[1] for url in urls]
        prefix = os.path.commonprefix(keys)  # noqa: RUF071
        where = {"Key": None, "Prefix": prefix}
        while True:
            page = surely(self.call, "list_multipart_uploads", **where)
            for upload in page.get("Uploads", []):
                if upload["Key"] in keys:
                    surely(self.abort, upload["UploadId"], Key=upload["Key"])
            if not page.get("IsTruncated"):
                return
            where["KeyMarker"] = page.get("NextKeyMarker", "")
            where["UploadIdMarker"] = page["NextUploadIdMarker"]


class _Multipart:
    takes_any_order = True

    def __init__(self, target: S3) -> None:
        self._target, self._mark = target, secrets.token_hex(8)
        self._id = target.call("create_multipart_upload", Metadata={_MARK: self._mark})["UploadId"]
        self._tags: dict[int, str] = {}

    def write(self, number: int, part: UploadBody) -> None:
        part.seek(0)
        sent = self._target.call("upload_part", UploadId=self._id, PartNumber=number + 1, Body=part)
        self._tags[number] = sent["ETag"]

    def finish(self) -> str:
        parts = [self._tags[number] for number in range(len(self._tags))]
        return json.dumps({"id": self._id, "mark": self._mark, "parts": parts})

    def abort(self) -> None:
        self._target.abort(self._id)
