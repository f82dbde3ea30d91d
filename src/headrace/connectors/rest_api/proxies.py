"""Chooses a URL's proxy from the environment. httpx fails on entries that it does not need, and knows no ranges."""

from contextlib import suppress
from importlib.util import find_spec
from ipaddress import ip_address, ip_network
from urllib.request import getproxies

import httpx

from headrace import secrets
from headrace.errors import Code, RunError


def proxy_for(url: httpx.URL) -> httpx.URL | None:
    """Return the proxy of `HTTP_PROXY`, `HTTPS_PROXY` or `ALL_PROXY`, unless `NO_PROXY` exempts the host."""
    proxies = getproxies()
    key = url.scheme if proxies.get(url.scheme) else "all"
    if not proxies.get(key) or any(_exempts(entry, url) for entry in proxies.get("no", "").replace(",", " ").split()):
        return None
    variable, text = f"{key.upper()}_PROXY", proxies[key]
    other_way = f"Or add {url.host} to NO_PROXY."
    proxy = httpx.URL()
    with suppress(httpx.InvalidURL, ValueError):
        proxy = httpx.URL(text if "://" in text else f"http://{text}")
    secrets.remember(proxy.password)
    if proxy.scheme not in ("http", "https", "socks5", "socks5h") or not proxy.host:
        hint = f"Write it as http://HOST:PORT or socks5://HOST:PORT. {other_way}"
        raise RunError(Code.UNREACHABLE, f"{variable} is not the URL of an HTTP or SOCKS 5 proxy.", hint)
    if proxy.scheme.startswith("socks") and not find_spec("socksio"):
        message = f"{variable} names a SOCKS proxy, which needs the package socksio."
        raise RunError(Code.MISSING_EXTRA, message, f"Run: pip install 'httpx[socks]'. {other_way}")
    return proxy


def _exempts(entry: str, url: httpx.URL) -> bool:
    """Whether an entry of `NO_PROXY` covers the URL. It is `*`, an address, a range, or a domain with any port."""
    if entry == "*":
        return True
    with suppress(ValueError):
        network = ip_network(entry.replace("[", "").replace("]", "") if "]:" not in entry else entry, strict=False)
        return ip_address(url.host) in network
    with suppress(httpx.InvalidURL, ValueError):
        scheme, _, rest = entry.rpartition("://")
        named = httpx.URL(f"all://{rest.lstrip('*.')}")
        port = url.port or (443 if url.scheme == "https" else 80)
        is_host = url.host.endswith(f".{named.host}") or (url.host == named.host and not rest.startswith((".", "*.")))
        return is_host and named.port in (None, port) and scheme in ("", "all", url.scheme)
    return False
