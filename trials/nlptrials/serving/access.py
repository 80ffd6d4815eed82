"""Who may use a server: whoever has its key, or with no key, anyone but another site's page."""

import dataclasses
import hmac
import ipaddress
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from nlptrials.errors import UserError
from nlptrials.serving.limits import KEY_VARIABLE, Refused


@dataclasses.dataclass(frozen=True)
class Access:
    key: str = ""
    host: str = "127.0.0.1"  # What it listens on.
    names: Collection[str] = ()  # By which it is also reached, as through a proxy.
    open_to_network: bool = False  # Whether it may leave loopback with no key.

    def check_address(self, address: str) -> None:
        if self.key or self.open_to_network or ipaddress.ip_address(address).is_loopback:
            return
        raise UserError(
            f"Anyone who can reach {address} could use this model. Set {KEY_VARIABLE} to require "
            "a key, or give --no-key if that is what you want."
        )

    def check_key(self, headers: Mapping[str, str]) -> None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.encode("latin-1"), self.key.encode())
        if self.key and not (matches and scheme.lower() == "bearer"):
            raise Refused(401, "Send the server's API key, as `Authorization: Bearer KEY`.")

    def check_site(self, headers: Mapping[str, str]) -> None:
        """Any page can make a browser post to loopback, and the browser then names it in `Origin`.

        A site can also point its own name at loopback. Its page is then no stranger to the
        browser, and only `Host` gives it away.
        """
        if self.key:
            return
        host = headers.get("host", "localhost").lower()  # HTTP/1.0 has none.
        if not self._is_own(_name_in(host)):
            raise Refused(
                403,
                "The request's Host is not a name of this server. Start the server with "
                f"--allow-host NAME, or with {KEY_VARIABLE} set.",
            )
        if "origin" not in headers:
            return
        site = headers["origin"].lower().partition("://")[2]
        if site != host and not self._is_allowed(_name_in(site)):  # A proxy may replace Host.
            raise Refused(
                403,
                "The request's Origin is another site. A server with no key answers only its own "
                "page. Behind a proxy, start it with --allow-host NAME.",
            )

    def _is_own(self, name: str) -> bool:
        try:
            ipaddress.ip_address(name)  # No site can point an address elsewhere.
        except ValueError:
            return name in ("localhost", self.host.lower()) or self._is_allowed(name)
        return True

    def _is_allowed(self, name: str) -> bool:
        return bool(name) and name in map(_name_in, self.names)


def _name_in(host: str) -> str:
    """In lower case, and without its port."""
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
