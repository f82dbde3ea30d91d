"""Sends one request until it has a whole JSON answer: within the limits on time, size, rate and retries."""

import json
import logging
import ssl
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from concurrent import futures
from contextlib import contextmanager
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from threading import Lock, Semaphore, Thread
from typing import Any

import httpx

from headrace.classes import dataclass
from headrace.connectors.inference.json.surrogates import half_warning, without_halves
from headrace.connectors.records.source import Fetch
from headrace.connectors.rest_api.csv_pages import csv_as_json
from headrace.connectors.rest_api.documents import decode_json
from headrace.connectors.rest_api.options import Api
from headrace.connectors.rest_api.proxies import proxy_for
from headrace.connectors.rest_api.throttling import asked_wait
from headrace.errors import Code, RunError
from headrace.secrets import redact

LONGEST_WAIT = 300
"""Seconds. A server that asks for more is not waited for."""
TIMEOUTS_PER_RESPONSE = 10

_TRANSIENT = (408, 425, 429, 500, 502, 503, 504)
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "headrace"}
_RATE_LOCK = Lock()
_DUE: dict[str, float] = {}
"""When each API's next request is due. Endpoints that are read at once share their API's rate."""
_trust = cache(httpx.create_ssl_context)
"""The TLS context is shared, as loading the certificates takes longer than most requests."""


@dataclass(frozen=True)
class Answer:
    """A response that was read to its end."""

    response: httpx.Response
    """Closed; for its URL, status and headers."""
    document: Any
    """The JSON of a successful answer."""
    excerpt: str
    text: str = ""
    """The text of `document`."""

    def refusal(self) -> str:
        response = self.response
        said = f": {self.excerpt}" if self.excerpt else "."
        return f"{shown(response.url)} answered {response.status_code} {response.reason_phrase}{said}"

    def refused(self, hint: str) -> RunError:
        error = RunError(Code.READ_FAILED, self.refusal(), hint)
        return error.outlined(f"The API answered {self.response.status_code}.")


class _Passing(Exception):
    """A failure that another attempt may not meet."""

    def __init__(
        self, problem: str, code: Code = Code.READ_FAILED, wait: float | None = None, status: int | None = None
    ) -> None:
        super().__init__(problem)
        self.code = code
        self.wait = wait
        self.status = status

    def given_up(self, reason: str, hint: str) -> RunError:
        error = RunError(self.code, f"{self} {reason}", hint)
        return error.outlined(f"The API answered {self.status}. {reason}") if self.status else error


class Transport:
    """Sends requests within an API's limits, and retries those that fail in passing. Threads may share it."""

    def __init__(self, api: Api, fetch: Fetch, at_once: int = 1) -> None:
        self._api = api
        self._fetch = fetch
        self._routes: dict[tuple[str, bytes], tuple[httpx.Client, httpx.URL | None]] = {}
        """By origin, its client and its proxy."""
        self._places = Semaphore(at_once)
        self._lock = Lock()
        self._resumes_at = 0.0
        """When the wait that the server asked for is over."""
        fetch.meter.requests = fetch.meter.requests or 0
        fetch.meter.bytes_read = fetch.meter.bytes_read or 0

    def close(self) -> None:
        for client, _ in self._routes.values():
            client.close()

    def send(
        self, method: str, url: httpx.URL, headers: Mapping[str, str], expected: Collection[int] = (), **content: Any
    ) -> Answer:
        """Send a request. An answer whose status is `expected`, or not worth a retry, is returned whatever it is.

        `content` is for httpx, but for `csv`, which says that the response is CSV, and whether to type its values.
        """
        attempt = 0
        while True:
            try:
                with self._turn():
                    return self._attempt(method, url, expected, headers=headers, **content)
            except _Passing as failure:
                wait = min(self._api.retry_delay * 2**attempt, 30) if failure.wait is None else failure.wait
                if wait > LONGEST_WAIT:
                    reason = f"It asks to wait {wait:.0f} seconds, and the limit is {LONGEST_WAIT}."
                    raise failure.given_up(reason, "Run again later, or set a 'rate_limit'.") from None
                attempt += 1
                if attempt > self._api.max_retries:
                    hint = "Check the API and 'base_url', or raise 'max_retries' or 'timeout'."
                    if failure.status in (403, 429):
                        hint = "The API limits its rate. Run again later, set a 'rate_limit', or raise 'max_retries'."
                    raise failure.given_up(f"Gave up after attempt {attempt}.", hint) from None
                self._pause(wait)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Wait until a request may be sent. If its answer asks for a wait, every other request waits too."""
        while not self._places.acquire(timeout=0.1):
            self._fetch.check()
        try:
            self._keep_to_rate()
            while (left := self._resumes_at - time.monotonic()) > 0:
                self._pause(left)
                self._keep_to_rate()
            yield
        except _Passing as failure:
            with self._lock:
                self._resumes_at = max(self._resumes_at, time.monotonic() + (failure.wait or 0))
            raise
        finally:
            self._places.release()

    def _route(self, url: httpx.URL) -> tuple[httpx.Client, httpx.URL | None]:
        if (origin := (url.scheme, url.netloc)) not in self._routes:
            proxy, timeout = proxy_for(url), self._api.timeout
            client = httpx.Client(timeout=timeout, headers=_HEADERS, verify=_trust(), proxy=proxy, trust_env=False)
            # Cookies go by host alone, and credentials must stay with an origin.
            client.cookies = CookieJar(DefaultCookiePolicy(allowed_domains=()))
            self._routes[origin] = client, proxy
        return self._routes[origin]

    def _attempt(self, method: str, url: httpx.URL, expected: Collection[int], **arguments: Any) -> Answer:
        csv = arguments.pop("csv", None)
        with self._lock:
            client, proxy = self._route(url)
            self._fetch.meter.requests = (self._fetch.meter.requests or 0) + 1
        try:
            response, body = self._exchange(client, method, url, **arguments)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            target = f"{shown(url)} through the proxy {shown(proxy)}" if proxy else shown(url)
            if untrusted := _certificate_error(error):
                message = f"The certificate of {target} is not trusted: {untrusted.verify_message.rstrip('.')}."
                hint = "Check 'base_url'. For an authority of your own, set SSL_CERT_FILE to its certificate."
                raise RunError(Code.UNREACHABLE, message, hint) from None
            raise _Passing(f"Could not connect to {target}: {error}.", Code.UNREACHABLE) from None
        except httpx.TimeoutException:
            raise _Passing(f"{shown(url)} was silent for {self._api.timeout:g} seconds.") from None
        except (httpx.HTTPError, zlib.error) as error:
            raise _Passing(f"The answer of {shown(url)} broke off: {error}.") from None
        excerpt = " ".join(redact(body[:20_000].decode(errors="replace")).split())[:200]
        status, wait = response.status_code, None if response.is_success else asked_wait(response.headers)
        # Being throttled is never the end of the pages.
        is_throttled = status == 429 or (status == 403 and wait is not None)
        if is_throttled or (status in _TRANSIENT and status not in expected):
            raise _Passing(Answer(response, None, excerpt).refusal(), wait=wait, status=status)
        if not response.is_success or response.status_code == 204:
            return Answer(response, None, excerpt)
        if csv:
            text = csv_as_json(body, response.charset_encoding, shown(url), is_typed=csv == "typed")
            return Answer(response, decode_json(text), excerpt, text)
        try:
            is_unicode = (response.charset_encoding or "utf").lower().startswith("utf")
            text = body.decode(json.detect_encoding(body) if is_unicode else response.encoding or "", "surrogatepass")
            # Half of a surrogate pair has no UTF-8, and first becomes its escape.
            repaired, half = without_halves(text.encode(errors="backslashreplace"))
            text = repaired.decode()
            if half is not None and (found := half_warning(shown(url))) not in self._fetch.warnings:
                self._fetch.warnings.append(found)
            return Answer(response, decode_json(text), excerpt, text)
        except ValueError as error:
            # With no stated length, a body that was cut shows only as JSON that does not end.
            if excerpt[:1] in "[{":
                raise _Passing(f"{shown(url)} answered with JSON that is cut or broken: {error}.") from None
            message = f"{shown(url)} answered with something other than JSON: {excerpt}"
            raise RunError(Code.READ_FAILED, message, "Check 'base_url', 'path' and the authentication.") from None

    def _exchange(
        self, client: httpx.Client, method: str, url: httpx.URL, **arguments: Any
    ) -> tuple[httpx.Response, bytearray]:
        """Ask on another thread, so that a cancelled read ends while the server is still silent."""
        outcome: futures.Future[tuple[httpx.Response, bytearray]] = futures.Future()

        def attempt() -> None:
            try:
                with client.stream(method, url, **arguments) as response:
                    body = self._body(response)
                outcome.set_result((response, body))
            except BaseException as error:
                outcome.set_exception(error)

        Thread(target=attempt, name="headrace-request", daemon=True).start()
        while not futures.wait([outcome], timeout=0.1).done:
            self._fetch.check()
        return outcome.result()

    def _body(self, response: httpx.Response) -> bytearray:
        """Read and inflate a body within the limits. httpx would inflate a chunk whole, however large it grows."""
        most, seconds = self._api.max_response_mb * 2**20, TIMEOUTS_PER_RESPONSE * self._api.timeout
        deadline = time.monotonic() + seconds
        is_packed = response.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip", "deflate")
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        body = bytearray()
        for chunk in response.iter_raw():
            with self._lock:
                self._fetch.meter.bytes_read = (self._fetch.meter.bytes_read or 0) + len(chunk)
            if not is_packed:
                body += chunk
            while is_packed and chunk and len(body) <= most:
                if inflater.eof:
                    # A gzip stream may have several members, and be padded with zeros.
                    if not (chunk := chunk.lstrip(b"\0\r\n")):
                        break
                    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
                body += inflater.decompress(chunk, most + 1 - len(body))
                chunk = inflater.unused_data
            if len(body) > most:
                message = f"The answer of {shown(response.url)} is over the limit of {self._api.max_response_mb} MB."
                raise RunError(Code.OVER_LIMIT, message, "Ask for smaller pages, or raise 'max_response_mb'.")
            if time.monotonic() > deadline:
                message = f"The answer of {shown(response.url)} did not end within {seconds:g} seconds."
                raise RunError(Code.OVER_LIMIT, message, "Ask for smaller pages, or raise 'timeout'.")
        return body

    def _keep_to_rate(self) -> None:
        self._fetch.check()
        if (rate := self._api.rate_limit) and rate.requests_per_second:
            interval = 1 / rate.requests_per_second
            with _RATE_LOCK:
                due = max(_DUE.get(self._api.base_url, 0), time.monotonic())
                _DUE[self._api.base_url] = due + interval
            self._pause(due - (rate.burst - 1) * interval - time.monotonic())

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))
            self._fetch.check()


def shown(url: httpx.URL) -> str:
    """Return a URL for messages: with no query, in which a server may have put a credential of its own."""
    return redact(str(url.copy_with(query=None, fragment=None, userinfo=b"")))


def _certificate_error(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error


def _mask(record: logging.LogRecord) -> bool:
    """Redact a log record: httpx logs each URL, and an API key may be in its query."""
    record.msg, record.args = redact(record.getMessage()), ()
    return True


logging.getLogger("httpx").addFilter(_mask)
