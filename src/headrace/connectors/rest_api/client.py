"""Requests with credentials, which go to the origin of `base_url` and nowhere else."""

from base64 import b64encode
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from threading import Lock
from typing import Any
from urllib.parse import quote, quote_plus, urlencode

import httpx

from headrace import secrets
from headrace.connectors.rest_api.options import Api, Endpoint, remember_named, remember_secrets
from headrace.connectors.rest_api.signing import aws_signer
from headrace.connectors.rest_api.transport import Answer, Transport, shown
from headrace.errors import Code, RunError

MOST_REDIRECTS = 10


class Token:
    """The OAuth token of one read, or what signs its requests. Its clients and their threads share it."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.text: str | None = None
        self.renewals = 0
        self.signer: Callable[[httpx.Request], httpx.Request] | None = None


class Client:
    """Sends an endpoint's requests with their credentials, and follows redirects."""

    def __init__(self, api: Api, endpoint: Endpoint, transport: Transport, token: Token | None = None) -> None:
        # This may be another process than the one that read the project.
        remember_secrets(api)
        remember_named(endpoint.params, endpoint.headers)
        self._api = api
        self._endpoint = endpoint
        self._transport = transport
        self._home = httpx.URL(api.base_url)
        self._token = token or Token()
        self._csv = ("text" if endpoint.schema else "typed") if api.response_format == "csv" else None

    def ask(self, url: httpx.URL, body: Any, expected: Collection[int] = ()) -> Answer:
        """Return the answer after any redirects. It is successful, or has one of the `expected` statuses."""
        method = self._endpoint.method.upper()
        for _ in range(MOST_REDIRECTS + 1):
            answer = self._send(method, url, body, expected)
            response = answer.response
            if response.is_success or response.status_code in expected:
                return answer
            if not response.has_redirect_location:
                hint = "Check 'base_url' and the endpoint's path, parameters and pagination."
                if response.status_code in (401, 403):
                    hint = "Check 'auth' and its credentials. They are sent only to the origin of 'base_url'."
                elif response.status_code == 404 and self._endpoint.for_each:
                    hint = f"{path_hint(url)} If a parent may have no such page, set 'ends_on: [404]' in 'pagination'."
                raise answer.refused(hint)
            url = linked(url, response.headers["Location"])
            if response.status_code == 303:
                method, body = "GET", None
        raise RunError(Code.READ_FAILED, f"{shown(url)} redirects without end.", "Check 'base_url' and 'path'.")

    def _send(self, method: str, url: httpx.URL, body: Any, expected: Collection[int]) -> Answer:
        if not same_origin(url, self._home):
            # The headers and the body of an endpoint may hold credentials too.
            return self._transport.send("GET", url, {}, expected, csv=self._csv)
        api = self._api
        if api.auth == "api_key" and api.api_key_location == "query":
            url = with_missing(url, {api.api_key_name: api.api_key_value})
        content: dict[str, Any] = {"content": body} if isinstance(body, str) else {"json": body}
        if api.auth == "aws_sigv4":
            with self._token.lock:
                content["auth"] = self._token.signer = self._token.signer or aws_signer(api)
        refused, has_renewed = 0, False
        while True:
            token, number = self._bearer(refused)
            answer = self._transport.send(method, url, self._headers(token), expected, csv=self._csv, **content)
            # A token that another thread has replaced meanwhile is no reason to give up.
            is_newest = number == self._token.renewals
            if answer.response.status_code != 401 or api.auth != "oauth2" or (is_newest and has_renewed):
                return answer
            refused, has_renewed = number, has_renewed or is_newest

    def _bearer(self, refused: int) -> tuple[str | None, int]:
        """Return the token and its number. It is renewed if it is still the one with the number `refused`."""
        if self._api.auth != "oauth2":
            return self._api.token, 0
        token = self._token
        with token.lock:
            if token.renewals == refused:
                token.text = self._new_token()
                token.renewals += 1
            return token.text, token.renewals

    def _headers(self, token: str | None) -> dict[str, str]:
        api = self._api
        given = api.default_headers | self._endpoint.headers
        headers = {"accept": "text/csv, */*;q=0.1"} if self._csv else {}
        headers |= {name.lower(): _spelled(value) for name, value in given.items()}
        if api.auth in ("bearer", "oauth2"):
            headers["authorization"] = f"Bearer {token}".strip()
        elif api.auth == "basic":
            headers |= _basic(api.username, api.password)
        elif api.auth == "api_key" and api.api_key_location == "header":
            headers[api.api_key_name.lower()] = api.api_key_value or ""
        return headers

    def _new_token(self) -> str:
        """Fetch a token by OAuth 2's client credentials grant."""
        api = self._api
        form = {"grant_type": "client_credentials", **({"scope": api.scope} if api.scope else {})}
        headers = {}
        if api.token_auth_method == "client_secret_basic":
            headers = _basic(quote_plus(api.client_id or ""), quote_plus(api.client_secret or ""))
        else:
            form |= {"client_id": api.client_id or "", "client_secret": api.client_secret or ""}
        content = {"json" if api.token_request_body_format == "json" else "data": form | api.token_request_extras}
        answer = self._transport.send("POST", httpx.URL(api.token_url or ""), headers, (), **content)
        token = answer.document.get("access_token") if isinstance(answer.document, Mapping) else None
        if not (isinstance(token, str) and token and token.isascii() and token.isprintable()):
            # A successful answer is not shown: it may hold a token under another name.
            problem = "its answer has no access_token." if answer.response.is_success else answer.refusal()
            hint = "Check 'token_url', 'client_id', 'client_secret' and 'token_auth_method'."
            raise RunError(Code.READ_FAILED, f"Could not get a token from 'token_url': {problem}", hint)
        secrets.remember(token)
        return token


def path_hint(url: httpx.URL) -> str:
    """Return the hint for a child endpoint's URL that was not found."""
    has_slash = b"%2F" in url.raw_path.partition(b"?")[0]
    return "To keep the '/' in a value, write {PARENT.field:path}." if has_slash else "Check the endpoint's path."


def linked(origin: httpx.URL, link: object) -> httpx.URL:
    """Where a link in the answer of `origin` leads."""
    with suppress(httpx.InvalidURL, ValueError):
        url = origin.join(link) if isinstance(link, str) else None
        if url and url.scheme in ("http", "https") and url.host:
            return url
    message = f"{shown(origin)} gave a link that is not an HTTP URL."
    raise RunError(Code.READ_FAILED, message, "Check the endpoint's pagination.")


def with_missing(url: httpx.URL, params: Mapping[str, object]) -> httpx.URL:
    """Adds the parameters that `url` does not have yet, and leaves its own untouched: they may be signed."""
    listed = {name: value if isinstance(value, list) else [value] for name, value in params.items()}
    pairs = [(name, _spelled(item)) for name, items in listed.items() if name not in url.params for item in items]
    if not pairs:
        return url
    added = urlencode(pairs, quote_via=quote).encode()
    return url.copy_with(query=url.query + b"&" + added if url.query else added)


def _spelled(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def same_origin(one: httpx.URL, other: httpx.URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def _basic(user: str | None, password: str | None) -> dict[str, str]:
    encoded = b64encode(f"{user}:{password}".encode()).decode()
    secrets.remember(encoded)
    return {"authorization": f"Basic {encoded}"}
