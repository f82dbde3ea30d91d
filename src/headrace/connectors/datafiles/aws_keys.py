"""Gets the keys of an AWS profile or role, for the S3 libraries, of which not all can do that themselves."""

import os
from functools import cache
from typing import Any

from headrace.errors import Code, ProjectError, RunError
from headrace.secrets import remember


def current_keys(**identity: Any) -> dict[str, str | None]:
    """Return `access_key_id`, `secret_access_key` and `session_token`. Those of a role are renewed before they end."""
    try:
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.parsers import ResponseParserError
    except ModuleNotFoundError as error:
        message = "`profile` and `role_arn` need the Python package 'boto3', which is not installed."
        raise ProjectError(Code.MISSING_EXTRA, message, "Install the extra headrace[s3].") from error
    try:
        keys = _credentials(**identity).get_frozen_credentials()
    except (BotoCoreError, ClientError, ResponseParserError, OSError) as error:
        message = f"There are no AWS keys for {identity['role_arn'] or identity['profile']}: {error}"
        hint = "Check `profile` or `role_arn`, and that you may use it."
        raise RunError(Code.UNREACHABLE, message, hint) from error
    remember(keys.secret_key)
    remember(keys.token)
    return {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key, "session_token": keys.token}


@cache
def _credentials(**identity: Any) -> Any:
    from botocore import credentials
    from botocore.config import Config
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    session = Session(profile=identity["profile"])
    if identity["profile"]:
        # A profile with no keys must not become this machine's own role.
        for provider in ("container-role", "iam-role"):
            session.get_component("credential_provider").remove(provider)
    if identity["access_key_id"]:
        session.set_credentials(identity["access_key_id"], identity["secret_access_key"], identity["session_token"])

    def sts(service: str, config: Config | None = None, **keys: str) -> Any:
        seconds = identity["network_timeout"]
        patience = Config(connect_timeout=seconds, read_timeout=seconds, retries={"mode": "standard"})
        return session.create_client(
            service,
            region_name=identity["region"] or "us-east-1",
            endpoint_url=os.environ.get("AWS_ENDPOINT_URL_STS") or identity["endpoint_url"],
            verify=os.environ.get("SSL_CERT_FILE") or None,
            config=patience.merge(config) if config else patience,
            **keys,
        )

    role, extra = identity["role_arn"], {"RoleSessionName": identity["role_session_name"] or "headrace"}
    if file := identity["web_identity_token_file"]:
        token = credentials.FileWebIdentityTokenLoader(file)
        fetcher = credentials.AssumeRoleWithWebIdentityCredentialFetcher(sts, token, role, extra)
    elif (own := session.get_credentials()) is None:
        raise NoCredentialsError
    elif role:
        fetcher = credentials.AssumeRoleCredentialFetcher(sts, own, role, extra)
    else:
        return own
    return credentials.DeferredRefreshableCredentials(fetcher.fetch_credentials, "assume-role")
