"""Signs requests with AWS Signature Version 4."""

from collections.abc import Callable

import httpx

from headrace import secrets
from headrace.connectors import missing_extra
from headrace.connectors.rest_api.options import Api
from headrace.errors import Code, RunError


def aws_signer(api: Api) -> Callable[[httpx.Request], httpx.Request]:
    """Return what signs each attempt. Without keys in the options, botocore looks for them as it always does."""
    try:
        from botocore.auth import S3SigV4Auth, SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session
    except ModuleNotFoundError as error:
        raise missing_extra("A login by aws_sigv4", "s3", error) from error
    hint = "Set 'aws_access_key_id' and 'aws_secret_access_key', or AWS's environment variables."
    try:
        keys = api.aws_access_key_id, api.aws_secret_access_key, api.aws_session_token
        credentials = Credentials(*keys) if api.aws_access_key_id else Session().get_credentials()
    except BotoCoreError as error:
        raise RunError(Code.UNREACHABLE, f"Could not get AWS credentials: {error}", hint) from None
    if credentials is None:
        raise RunError(Code.UNREACHABLE, "There are no AWS credentials to sign a request with.", hint)
    signer = S3SigV4Auth if api.aws_service == "s3" else SigV4Auth

    def signed(request: httpx.Request) -> httpx.Request:
        frozen = credentials.get_frozen_credentials()
        secrets.remember(frozen.token)
        # A proxy may change the other headers.
        headers = {name: value for name, value in request.headers.items() if name.startswith(("x-amz", "content-type"))}
        copy = AWSRequest(request.method, str(request.url), headers, request.content)
        signer(frozen, api.aws_service, api.aws_region).add_auth(copy)
        request.headers.update(dict(copy.headers))
        return request

    return signed
