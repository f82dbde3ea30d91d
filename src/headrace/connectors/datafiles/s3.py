"""How a catalog reaches S3, or a server that speaks its protocol, and the errors of a request that fails."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from urllib.parse import urlsplit

from pyarrow.fs import FileSystem

from headrace.connectors.waiting import DEFAULT_TIMEOUT, NetworkTimeout, Patience, timeout_hint
from headrace.contract import Options
from headrace.errors import Code, ProjectError, RunError
from headrace.secrets import remember

SCHEME = "s3://"
ACCESS_HINT = "Check the bucket, `endpoint_url`, `region`, the keys and their permissions."
REQUESTS_AT_ONCE = 16
ATTEMPTS = 3
"""How often a request is sent, as in the AWS libraries' standard mode. The attempts share `network_timeout`."""


class S3Options(Options, frozen=True, kw_only=True):
    """The S3 options of a catalog. What is not given is looked for as the AWS tools do. Picklable."""

    endpoint_url: str | None = None
    region: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = None
    session_token: str | None = None
    profile: str | None = None
    role_arn: str | None = None
    role_session_name: str | None = None
    web_identity_token_file: str | None = None
    network_timeout: NetworkTimeout = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        remember(self.secret_access_key)
        remember(self.session_token)
        if bool(self.access_key_id) != bool(self.secret_access_key) or (self.session_token and not self.access_key_id):
            hint = "Give both, or neither to use the AWS credentials of the environment."
            raise ProjectError(Code.BAD_SETTING, "`access_key_id` and `secret_access_key` go together.", hint)
        if (self.role_session_name or self.web_identity_token_file) and not self.role_arn:
            raise ProjectError(Code.BAD_SETTING, "A session name or a token file needs `role_arn`.", "Add it.")
        if self.endpoint_url and not _is_endpoint(self.endpoint_url):
            message = f"'{self.endpoint_url}' cannot be an `endpoint_url`."
            raise ProjectError(Code.BAD_SETTING, message, "Give a scheme and a host, such as http://localhost:9000.")

    def with_keys(self) -> "S3Options":
        """Return these options with the present keys of their profile or role, if they name one."""
        if not (self.profile or self.role_arn):
            return self
        from headrace.connectors.datafiles.aws_keys import current_keys

        identity = {name: getattr(self, name) or None for name in S3Options.__struct_fields__}
        keys: dict[str, Any] = current_keys(**identity)
        return S3Options(
            endpoint_url=self.endpoint_url, region=self.region, network_timeout=self.network_timeout, **keys
        )

    def filesystem(self) -> FileSystem:
        """Return a picklable file system. Its paths are `bucket/key`, without the scheme."""
        from pyarrow.fs import S3FileSystem

        endpoint, keys = urlsplit(self.endpoint_url or ""), self.with_keys()
        return S3FileSystem(
            access_key=keys.access_key_id or None,
            secret_key=keys.secret_access_key or None,
            session_token=keys.session_token or None,
            region=self.region or None,
            scheme=endpoint.scheme or None,
            endpoint_override=endpoint.netloc + endpoint.path.rstrip("/") or None,
            allow_delayed_open=True,
            connect_timeout=attempt_timeout(self.network_timeout),
            request_timeout=attempt_timeout(self.network_timeout),
            tls_ca_file_path=trusted_certificates(),
        )


def attempt_timeout(network_timeout: float) -> float:
    """The seconds of silence after which a request is sent again, or given up. Arrow takes less than one for none."""
    return max(network_timeout / ATTEMPTS, 1)


def trusted_certificates() -> str | None:
    """The file of certificate authorities, if it is not the system's. Not all the S3 libraries look for it."""
    return os.environ.get("SSL_CERT_FILE") or None


def announced(options: S3Options | None, url: str) -> AbstractContextManager[None]:
    """Says what the block waits for, if it is for S3 and takes long."""
    if options is None:
        return nullcontext()
    awaited = f"an answer about {url} from {options.endpoint_url or 'AWS'}"
    return Patience(awaited, options.network_timeout, "network_timeout").announced()


def is_s3(storage: FileSystem) -> bool:
    return bool(storage.type_name == "s3")


def failure_of(error: Exception, url: str) -> RunError | None:
    """What to report if pyarrow's `error` comes from S3 or from the way to it, and not from a file's content."""
    if "AWS Error" not in str(error):
        return None
    code = Code.UNREACHABLE if "NETWORK_CONNECTION" in str(error) else Code.READ_FAILED
    return RunError(code, f"{url} cannot be read: {error}", timeout_hint(error) or ACCESS_HINT)


def _is_endpoint(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and not parts.username
    except ValueError:
        return False


def unknown_outcome(location: str, detail: str) -> RunError:
    """The error for a commit to an object store or a catalog whose answer never came."""
    return RunError(
        Code.UNKNOWN_OUTCOME,
        f"{location} may have been written: its commit was cut off. {detail}",
        "Look at the table. Running again is safe, unless the sink appends without a watermark: "
        "then it would add the rows twice.",
    )
