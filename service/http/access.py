"""Access control: API keys if the server has any, otherwise same-origin checks."""

from hashlib import sha256
from urllib.parse import urlsplit

from feat2vec.service.http.errors import Forbidden, Unauthorized
from feat2vec.service.settings import ServerSettings, is_loopback

PUBLIC = frozenset({"/", "/docs", "/openapi.json", "/healthz", "/readyz"})
WRITING = frozenset({"PUT", "PATCH", "DELETE"})


def _is_write(method: str, path: str) -> bool:
    """Searches are POSTs too, but none is under `/tables/`."""
    return method in WRITING or (method == "POST" and path.startswith("/tables/"))


class Access:
    def __init__(self, settings: ServerSettings) -> None:
        # Compare SHA-256 digests, so that timing reveals nothing about a key.
        self._readers = {sha256(key.encode()).digest() for key in settings.keys(writing=False)}
        self._writers = {sha256(key.encode()).digest() for key in settings.keys(writing=True)}
        self._is_local = is_loopback(settings.host)
        self._last_good_host = b""

    def check(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        if not self._readers:
            self._check_host_and_origin(headers.get(b"host", b""), headers.get(b"origin"))
        elif path not in PUBLIC and not path.startswith("/static/"):
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            digest = sha256(key.strip()).digest()
            if scheme.lower() != b"bearer" or digest not in self._readers:
                raise Unauthorized("send a valid key as `Authorization: Bearer KEY`")
            if _is_write(method, path) and digest not in self._writers:
                raise Forbidden("this key may only read")

    def _check_host_and_origin(self, host: bytes, origin: bytes | None) -> None:
        """Blocks cross-site requests and DNS rebinding, by which a web page could reach
        loopback."""
        if self._is_local and host != self._last_good_host:
            try:
                name = urlsplit("//" + host.decode("latin-1")).hostname or ""
            except ValueError:
                name = ""
            if not is_loopback(name):
                raise Forbidden("without a key, the Host header must name this machine")
            self._last_good_host = host
        if origin is not None and origin.partition(b"://")[2].lower() != host.lower():
            raise Forbidden("without a key, requests from other origins are refused")
