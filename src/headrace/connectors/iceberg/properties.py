"""The catalog properties that PyIceberg reads. It ignores any other without a word."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from pyiceberg import io

_OF_STORAGE = {value for name, value in vars(io).items() if name.isupper() and isinstance(value, str)}
# Not taken from the modules of the catalogs, most of which cannot be imported without an extra.
_OF_AWS = "profile-name region access-key-id secret-access-key session-token"
_OF_CATALOGS = {
    "": "type py-catalog-impl DEFAULT_SCHEME DEFAULT_NETLOC "
    "echo pool_pre_ping schema_version init_catalog_tables "
    "prefix token credential scope audience resource oauth2-server-uri auth ssl snapshot-loading-mode "
    "scan-planning-mode view-endpoints-supported rest-page-size namespace-separator "
    "ugi lock-check-min-wait-time lock-check-max-wait-time lock-check-retries table-name",
    "rest.": "sigv4-enabled signing-region signing-name sigv4.max-retries",
    "hive.": "hive2-compatible kerberos-authentication kerberos-service-name",
    "glue.": f"id skip-archive endpoint max-retries retry-mode {_OF_AWS}",
    "dynamodb.": _OF_AWS,
    "gcp.bigquery.": "project-id location credential-file credentials-info",
}
KNOWN = _OF_STORAGE | {prefix + name for prefix, names in _OF_CATALOGS.items() for name in names.split()}
_IMPLEMENTATIONS = ("py-catalog-impl", "py-io-impl")


def unread_properties(given: dict[str, object], options: Collection[str]) -> dict[str, str]:
    """Return the properties that nothing reads, each with the reason. `options` are those of Headrace itself."""
    if _has_own_class(str(given[key]) for key in _IMPLEMENTATIONS if key in given):
        return {}
    unread = {}
    for key in given:
        if key not in KNOWN and not key.startswith("header."):
            unread[key] = "PyIceberg has no such property"
            if nearest := get_close_matches(key, [*KNOWN, *options], n=1):
                unread[key] += f", and the nearest name is '{nearest[0]}'"
    return unread


def _has_own_class(classes: Iterable[str]) -> bool:
    """A class from outside PyIceberg may read any property."""
    return any(not name.startswith("pyiceberg.") for name in classes)
