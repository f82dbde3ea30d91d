"""Throttling, compression, proxies and certificates: each loads, or its cause is named."""

import gzip
import json
import os
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from headrace.connectors.rest_api import proxies
from headrace.errors import RunError
from tests.connectors.rest_api.routes import ROWS
from tests.connectors.rest_api.walking import walked
from tests.support.api import Reply
from tests.support.certificates import self_signed


@pytest.fixture
def setenv(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return monkeypatch.setenv


def test_a_403_is_retried_only_if_it_throttles(server):
    replies = [
        Reply(403, {"Retry-After": "0"}),
        Reply(403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1445412480"}),
        Reply(403, {"X-Rate-Limit-Remaining": "0", "X-Rate-Limit-Reset": "1445412480000"}),
        Reply(403, {"RateLimit": '"hour";r=0;t=0'}),
        ROWS,
    ]
    assert walked(server, lambda _: replies.pop(0)) == (ROWS, "")
    for left, said in (("0", "asks to wait 3600 seconds"), ("7", "Check 'auth'")):
        reply = Reply(403, {"RateLimit-Remaining": left, "RateLimit-Reset": "3600"})
        with pytest.raises(RunError, match=said):
            walked(server, lambda _, reply=reply: reply)
        assert len(server.requests) == 1


def test_gzip_in_several_members_is_read(server):
    text = json.dumps(ROWS).encode()
    members = [gzip.compress(part) for part in (text[:100], b"", text[100:])]
    reply = Reply(headers={"Content-Encoding": "gzip"}, body=[*members, b"\0\0"])
    assert walked(server, lambda _: reply) == (ROWS, "")


def test_a_proxy_is_used_unless_the_host_is_exempt(server, other_server, setenv):
    other_server.routes["/items"] = lambda _: ROWS[:1]
    setenv("HTTP_PROXY", other_server.url)
    setenv("HTTPS_PROXY", other_server.url.replace("http", "socks4"))
    setenv("NO_PROXY", "fd00::/8,[::1],::1/128")
    assert walked(server, lambda _: ROWS)[0] == ROWS[:1]
    setenv("NO_PROXY", "fd00::/8, 127.0.0.0/8")
    assert walked(server, lambda _: ROWS)[0] == ROWS


def test_the_entries_of_no_proxy(setenv):
    setenv("ALL_PROXY", "proxy.test:1")
    setenv("NO_PROXY", "fd00::/8,[::1]:81,.a.test,b.test,c.test:81,http://d.test,<local>,:::")
    direct = ["http://[fd00::1]", "http://[::1]:81", "http://x.a.test", "http://x.B.test", "http://c.test:81"]
    proxied = ["http://[fe00::1]", "http://[::1]", "http://xb.test", "http://c.test", "https://d.test"]
    assert [url for url in direct + proxied if proxies.proxy_for(httpx.URL(url))] == proxied


def test_a_proxy_that_cannot_be_used_is_named(server, other_server, setenv, monkeypatch):
    other_server.close()
    monkeypatch.setattr(proxies, "find_spec", lambda _: None)
    for scheme, said in [
        ("socks5", r"(?s)ALL_PROXY names a SOCKS proxy.*httpx\[socks\]"),
        ("socks4", "ALL_PROXY is not the URL"),
        ("http", f"through the proxy {other_server.url}"),
    ]:
        setenv("ALL_PROXY", other_server.url.replace("http://", f"{scheme}://me:hunter22@"))
        with pytest.raises(RunError, match=said) as raised:
            walked(server, lambda _: ROWS)
        assert "hunter22" not in str(raised.value)


def test_a_bad_certificate_is_not_retried(server, tmp_path, setenv):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*self_signed(tmp_path))
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as https:
        https.socket = context.wrap_socket(https.socket, server_side=True)
        # It takes one connection, so another attempt would time out.
        threading.Thread(target=https.handle_request, daemon=True).start()
        with pytest.raises(RunError, match=r"(?s)is not trusted: self.signed.*SSL_CERT_FILE"):
            walked(server, None, base_url=f"https://127.0.0.1:{https.server_port}", timeout=5)
