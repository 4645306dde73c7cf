"""Storage addresses, without the keys and passwords that they may hold."""

import os
import re
from urllib.parse import unquote

# A secret key may hold a slash that nobody escaped, so a password runs to the last @.
_LOGIN = re.compile(r"[^/:@?]*:(?![0-9]+/[^@]*$).*@|[^/?]*@", re.DOTALL)
# Before their @ stands a container or a user, which is part of the place and is no secret.
_NAMING_SCHEMES = ("abfs", "abfss", "hdfs", "viewfs")


def is_uri(text: str) -> bool:
    return "://" in text


def _parts(address: str) -> tuple[str, str, str, str]:
    """The scheme, the login with its @, the place, and the options."""
    scheme, _, rest = address.partition("://")
    login = found[0] if (found := _LOGIN.match(rest)) else ""
    if scheme.lower() in _NAMING_SCHEMES and ":" not in login:
        login = ""
    place, _, options = rest[len(login) :].partition("?")
    return scheme, login, place, options


def shown(location: str | os.PathLike[str]) -> str:
    """A path as it is, or a URI without its login and options: fit to print and to store."""
    text = os.fspath(location)
    if not is_uri(text):
        return text
    scheme, _, place, _ = _parts(text)
    return f"{scheme}://{place}"


def has_loose_login(address: str) -> bool:
    """Whether a URI's parser would take part of the password for a host or a path."""
    return bool(re.search("[/?#]", _parts(address)[1]))


def scrubbed(message: object, address: str) -> str:
    """Another library's `message`, which may quote `address` whole or in pieces."""
    text = str(message)
    if not is_uri(address):
        return text
    _, login, _, options = _parts(address)
    values = [pair.partition("=")[2] for pair in options.split("&")]
    # An option's value of a few letters, such as http, is no key, and is part of many words.
    secrets = {*login.removesuffix("@").split(":", 1), *(v for v in values if len(v) > 5)}
    text = text.replace(address, shown(address))
    for secret in sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return text
