"""Settings, each a flag and a `FEAT2VEC_*` variable."""

import ipaddress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

if TYPE_CHECKING:
    from feat2vec.service.store.home import Home

DEFAULT_PORT = 8000


class StorageSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FEAT2VEC_", env_ignore_empty=True)

    home: Path = Path(".feat2vec")
    database_url: SecretStr = SecretStr("")
    database_schema: str = ""
    bucket_url: SecretStr = SecretStr("")

    def open(self, for_requests: bool = False) -> "Home":
        """Requests give up on the database much sooner than commands do."""
        from feat2vec.service.store.database import COMMAND_TIMEOUTS, REQUEST_TIMEOUTS
        from feat2vec.service.store.home import Home

        urls = self.database_url.get_secret_value(), self.bucket_url.get_secret_value()
        timeouts = REQUEST_TIMEOUTS if for_requests else COMMAND_TIMEOUTS
        return Home(self.home, *urls, self.database_schema, timeouts)

    def environment(self) -> dict[str, str]:
        """The variables that give another process these settings."""
        return {
            f"FEAT2VEC_{name.upper()}": v.get_secret_value() if isinstance(v, SecretStr) else str(v)
            for name, v in self
        }


class ServerSettings(StorageSettings):
    host: str = "127.0.0.1"
    port: int = Field(DEFAULT_PORT, ge=0, le=65535)
    workers: int = Field(1, ge=1)
    read_keys: SecretStr = SecretStr("")
    write_keys: SecretStr = SecretStr("")
    no_auth: bool = False
    access_log: bool = True
    queue_size: int = Field(64, ge=1)
    compact_after: int = Field(5_000, ge=1)

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Beside a Service named feat2vec, Kubernetes sets `FEAT2VEC_PORT=tcp://IP:PORT`."""
        return DEFAULT_PORT if str(port).startswith("tcp://") else port

    @model_validator(mode="after")
    def _require_keys_beyond_loopback(self) -> Self:
        if not (is_loopback(self.host) or self.no_auth or self.keys(writing=False)):
            raise ValueError(
                f"serving on {self.host} needs FEAT2VEC_READ_KEYS, FEAT2VEC_WRITE_KEYS or --no-auth"
            )
        return self

    def keys(self, writing: bool) -> list[str]:
        """The API keys that may write, or that may read. A write key also reads."""
        lists = [self.write_keys] if writing else [self.write_keys, self.read_keys]
        keys = (key.strip() for listed in lists for key in listed.get_secret_value().split(","))
        return [key for key in keys if key]


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
