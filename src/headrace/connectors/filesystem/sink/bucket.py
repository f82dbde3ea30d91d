"""The requests to S3 that pyarrow cannot make, and staging there."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property, partial
from typing import Any

from pyarrow.fs import FileSystem

from headrace.connectors import missing_extra
from headrace.connectors.datafiles import s3
from headrace.connectors.datafiles.s3 import SCHEME, S3Options, unknown_outcome
from headrace.connectors.datafiles.threads import map_ahead

_ABANDONED_AFTER = timedelta(days=7)
"""Nothing on S3 tells whether a run is alive."""
COPIES_AT_ONCE = 8
_LARGEST_REQUEST = 1 << 30
"""The most bytes that are sent in one request. S3 takes 5 GB."""
_PART_BYTES = 64 << 20
_MOST_PARTS = 10_000
_MOST_DELETED = 1000
_MISSING = ("404", "NoSuchKey")
_OUTRUN = (*_MISSING, "PreconditionFailed", "ConditionalRequestConflict")


class Bucket:
    """Makes requests to one bucket. Paths are `bucket/key`, and every failure but HR-406 is an OSError."""

    def __init__(self, options: S3Options, path: str) -> None:
        try:
            import boto3  # noqa: F401
        except ModuleNotFoundError as error:
            raise missing_extra("Writing to S3", "s3", error) from error
        self.options, self._name = options, path.partition("/")[0]

    def get(self, path: str) -> tuple[bytes, str] | None:
        """An object's content and its version."""
        with self._asking(_MISSING) as client:
            found = client.get_object(**self._at(path))
            return found["Body"].read(), found["ETag"]
        return None

    def version(self, path: str) -> str | None:
        with self._asking(_MISSING) as client:
            return str(client.head_object(**self._at(path))["ETag"])
        return None

    def swap(self, path: str, content: bytes, version: str | None) -> bool:
        """Write an object only if it still has this version; or, with None, if there still is none."""
        with self._asking(_OUTRUN) as client:
            client.put_object(**self._at(path), Body=content, **_condition(version))
            return True
        return False

    def swap_with(self, path: str, source: str, version: str | None) -> bool:
        """As `swap`, with the content of another object. Few servers take a condition on a plain copy."""
        size = self._ask("head_object", source)["ContentLength"]
        if size > _LARGEST_REQUEST:
            complete = partial(self._commit, "complete_multipart_upload", path, version)
            return self._copy_in_parts(source, path, size, complete)
        with tempfile.TemporaryFile() as content:
            with self._asking() as client:
                shutil.copyfileobj(client.get_object(**self._at(source))["Body"], content)
            content.seek(0)
            return self._commit("put_object", path, version, Body=content)

    def _copy_in_parts(self, source: str, path: str, size: int, complete: Callable[..., object]) -> bool:
        """Copy an object into the parts of an upload. `complete` gets its arguments, and tells whether it completed it.

        boto3's own copy makes each part conditional on the source's ETag, which SeaweedFS refuses.
        """
        step = max(_PART_BYTES, -(-size // _MOST_PARTS))
        upload = self._ask("create_multipart_upload", path)["UploadId"]
        copy_part = partial(self._ask, "upload_part_copy", path, UploadId=upload, CopySource=self._at(source))

        def copied(start: int) -> dict[str, object]:
            number, span = 1 + start // step, f"bytes={start}-{min(start + step, size) - 1}"
            part = copy_part(PartNumber=number, CopySourceRange=span)
            return {"PartNumber": number, "ETag": part["CopyPartResult"]["ETag"]}

        is_complete = False
        try:
            parts = list(map_ahead(copied, range(0, size, step), COPIES_AT_ONCE))
            is_complete = bool(complete(UploadId=upload, MultipartUpload={"Parts": parts}))
        finally:
            if not is_complete:
                with suppress(OSError):
                    self._ask("abort_multipart_upload", path, UploadId=upload)
        return is_complete

    def _commit(self, operation: str, path: str, version: str | None, **arguments: object) -> bool:
        """Send the conditional request that replaces a file. False if another run has changed the file."""
        from botocore.exceptions import BotoCoreError, ClientError

        # Some servers take any version for that of an object that is gone.
        if self.version(path) != version:
            return False
        with self._asking(_OUTRUN) as client:
            try:
                getattr(client, operation)(**self._at(path), **_condition(version), **arguments)
            except ClientError as error:
                answer = error.response["ResponseMetadata"]
                # A request that was repeated may be refused because of its own success.
                if answer["RetryAttempts"] or answer["HTTPStatusCode"] >= 500:
                    raise unknown_outcome(SCHEME + path, str(error)) from error
                raise
            except BotoCoreError as error:
                raise unknown_outcome(SCHEME + path, str(error)) from error
            return True
        return False

    def copy(self, source: str, path: str) -> bool:
        """Copy an object. False if the source is gone."""
        try:
            size = self._ask("head_object", source)["ContentLength"]
            if size <= _PART_BYTES:
                self._ask("copy_object", path, CopySource=self._at(source))
                return True
            return self._copy_in_parts(source, path, size, partial(self._ask, "complete_multipart_upload", path))
        except OSError:
            if self.version(source) is None:
                return False
            raise

    def listed(self, prefix: str) -> dict[str, datetime]:
        with self._asking() as client:
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=self._at(prefix)["Key"])
            entries = [entry for page in pages for entry in page.get("Contents", ())]
        return {f"{self._name}/{entry['Key']}": entry["LastModified"] for entry in entries}

    def delete(self, paths: Iterable[str]) -> None:
        keys = [{"Key": self._at(path)["Key"]} for path in paths]
        for start in range(0, len(keys), _MOST_DELETED):
            some = keys[start : start + _MOST_DELETED]
            with self._asking() as client:
                answer = client.delete_objects(Bucket=self._name, Delete={"Objects": some})
            for refusal in answer.get("Errors", ()):
                raise OSError(f"{refusal['Key']} cannot be deleted ({refusal['Message']})")

    def _ask(self, operation: str, path: str, **arguments: object) -> Any:
        with self._asking() as client:
            return getattr(client, operation)(**self._at(path), **arguments)

    def _at(self, path: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": path.partition("/")[2]}

    @contextmanager
    def _asking(self, expected: tuple[str, ...] = ()) -> Iterator[Any]:
        """Yield the client for a request. A refusal with one of the `expected` codes only ends the block."""
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            with s3.announced(self.options, SCHEME + self._name):
                yield _client(self.options.with_keys(), os.environ.get("AWS_CA_BUNDLE") or s3.trusted_certificates())
        except ClientError as error:
            if error.response.get("Error", {}).get("Code") not in expected:
                raise OSError(str(error)) from error
        except BotoCoreError as error:
            raise OSError(str(error)) from error


def _condition(version: str | None) -> dict[str, str]:
    return {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}


@cache
def _client(options: S3Options, certificates: str | None) -> Any:
    import boto3
    from botocore.config import Config

    return boto3.Session().client(
        "s3",
        endpoint_url=options.endpoint_url or None,
        region_name=options.region or None,
        aws_access_key_id=options.access_key_id or None,
        aws_secret_access_key=options.secret_access_key or None,
        aws_session_token=options.session_token or None,
        verify=certificates,
        config=Config(
            connect_timeout=s3.attempt_timeout(options.network_timeout),
            read_timeout=s3.attempt_timeout(options.network_timeout),
            retries={"mode": "standard", "total_max_attempts": s3.ATTEMPTS},
        ),
    )


class BucketStaging:
    """A run's own prefix on S3, for files that wait for their commit."""

    def __init__(self, bucket: Bucket, prefix: str) -> None:
        self._bucket, self._prefix = bucket, prefix
        self._folder = f"{prefix}{uuid.uuid4().hex}/"
        self._is_used = False
        self.is_owned = True
        """False in a copy, and while a commit that another run may have to finish needs the files."""

    def __getstate__(self) -> dict[str, object]:
        self._is_used = True
        return vars(self) | {"is_owned": False}

    @cached_property
    def storage(self) -> FileSystem:
        return self._bucket.options.filesystem()

    def new_path(self) -> str:
        self._is_used = True
        return f"{self._folder}{uuid.uuid4().hex}.staged"

    def keep(self, path: str) -> None:
        pass

    def check(self, paths: Iterable[str]) -> None:
        """Check that the files are there, and that the server heeds conditions, as not all do."""
        if missing := set(paths) - self._bucket.listed(self._prefix).keys():
            raise OSError(f"the staged file {min(missing)} is gone")
        # On an object that is there: MinIO looks at no condition for one that is not.
        probe = self.new_path()
        self._bucket.swap(probe, b"", None)
        for header, version in (("If-Match", f'"{uuid.uuid4().hex}"'), ("If-None-Match", None)):
            if self._bucket.swap(probe, b"", version):
                raise OSError(f"the server ignores {header}, without which two runs could both commit")

    def sweep(self) -> None:
        folders: dict[str, dict[str, datetime]] = {}
        for path, modified in self._bucket.listed(self._prefix).items():
            folders.setdefault(path.rpartition("/")[0], {})[path] = modified
        for files in folders.values():
            if datetime.now(UTC) - max(files.values()) > _ABANDONED_AFTER:
                self._bucket.delete(files)

    def discard(self) -> None:
        if self._is_used and self.is_owned:
            # What cannot be removed now is swept by a later run.
            with suppress(OSError):
                self._bucket.delete(self._bucket.listed(self._folder))
