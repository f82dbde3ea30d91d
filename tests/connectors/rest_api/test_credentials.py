"""Credentials reach the origin of base_url, and nothing else."""

import logging
from base64 import b64encode
from urllib.parse import parse_qs

import pytest

from headrace.errors import RunError
from tests.connectors.rest_api.routes import OFFSET, ROWS, SCHEMA, paged, rows_of
from tests.support.api import Reply

SECRET = "wren/Flint+8841"
KINDS = {
    "bearer": ({"auth": "bearer", "token": SECRET}, f"Bearer {SECRET}"),
    "basic": ({"auth": "basic", "username": "ü", "password": SECRET}, b64encode(f"ü:{SECRET}".encode()).decode()),
    "header": ({"auth": "api_key", "api_key_value": SECRET}, f"x-api-key: {SECRET}"),
    "query": ({"auth": "api_key", "api_key_value": SECRET, "api_key_location": "query"}, f"'X-API-Key', '{SECRET}'"),
    "own header": ({"default_headers": {"X-Auth-Token": SECRET}}, f"x-auth-token: {SECRET}"),
}


def seen(request):
    return f"{request.headers}{request.pairs}"


@pytest.mark.parametrize("kind", KINDS)
def test_credentials_stay_with_their_origin(declare, server, other_server, kind):
    catalog, proof = KINDS[kind]
    other_server.routes["/second"] = lambda _: {"data": ROWS[5:10], "next": f"{server.url}/third"}
    server.routes["/third"] = lambda _: Reply(307, {"Location": f"{other_server.url}/last"})
    other_server.routes["/last"] = lambda _: {"data": ROWS[10:]}
    first = Reply(headers={"Set-Cookie": "s=1"}, document={"data": ROWS[:5], "next": f"{other_server.url}/second"})
    endpoint = {"response_path": "data", "params": {"own": 1}, "pagination": {"strategy": "next_link"}}
    assert rows_of(declare(lambda _: first, endpoint, catalog)) == ROWS
    assert [proof in seen(request) for request in server.requests] == [True, True]
    for request in other_server.requests:
        assert proof not in seen(request) and not request.pairs and "Cookie" not in request.headers


@pytest.mark.parametrize("kind", KINDS)
def test_no_output_has_the_secret(declare, caplog, kind):
    caplog.set_level(logging.INFO)
    catalog, proof = KINDS[kind]
    loaded = declare(lambda r: Reply(401, document=[*r.headers.values()][::-1] + r.pairs), {"schema": SCHEMA}, catalog)
    with pytest.raises(RunError, match="401") as caught:
        loaded.run()
    shown = f"{caught.value}{loaded.explain()}{caplog.text}"
    assert "Flint" not in shown and proof not in shown


def test_a_token_that_expires_midway_is_renewed(declare, server):
    tokens = []

    def issue(request):
        assert parse_qs(request.body.decode())["client_secret"] == [SECRET]
        tokens.append(f"token-number-{len(tokens)}")
        return {"access_token": tokens[-1], "expires_in": 3600}

    def route(request):
        has_expired = request.headers["Authorization"] == "Bearer token-number-0" and request.params["offset"] != "0"
        return Reply(401) if has_expired else paged()(request)

    server.routes["/token"] = issue
    catalog = {"auth": "oauth2", "token_url": f"{server.url}/token", "client_id": "me", "client_secret": SECRET}
    assert rows_of(declare(route, OFFSET, catalog)) == ROWS
    assert len(tokens) == 2
    with pytest.raises(RunError, match="401"):
        declare(lambda _: Reply(401), OFFSET, catalog).run()
    assert len(tokens) == 4


@pytest.mark.parametrize(
    ("catalog", "said"),
    [
        ({"auth": "bearer"}, "needs 'token'"),
        ({"token": SECRET}, "Add 'auth: bearer'"),
        ({"auth": "bearer", "token": f"{SECRET}\nX: y"}, "cannot be sent"),
        ({"base_url": f"ftp://me:{SECRET}@127.0.0.1"}, "not an HTTP URL"),
        ({"endpoints": {"items": {"path": "/", "respons_path": "x"}}}, "Did you mean 'response_path'"),
        ({"endpoints": {"items": {"path": "/", "schema": {"id": "BIGGINT"}}}}, "unknown type"),
    ],
)
def test_bad_options_are_compile_errors(declare, catalog, said):
    [found] = declare(paged(), catalog=catalog).compile().diagnostics
    assert found.severity == "error" and said in str(found) and "Flint" not in str(found)
