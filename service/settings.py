"""Settings, each a flag and a `FEAT2VEC_*` variable."""

import ipaddress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

if TYPE_CHECKING:
    from feat2vec.service.store.home import Home


class StorageSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FEAT2VEC_", env_ignore_empty=True)

    home: Path = Path(".feat2vec")
    database_url: SecretStr = SecretStr("")
    bucket_url: SecretStr = SecretStr("")

    def open(self) -> "Home":
        from feat2vec.service.store.home import Home

        urls = self.database_url.get_secret_value(), self.bucket_url.get_secret_value()
        return Home(self.home, *urls)

    def environment(self) -> dict[str, str]:
        """The variables that give another process these settings."""
        return {
            f"FEAT2VEC_{name.upper()}": v.get_secret_value() if isinstance(v, SecretStr) else str(v)
            for name, v in self
        }


class ServerSettings(StorageSettings):
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: int = Field(1, ge=1)
    read_keys: SecretStr = SecretStr("")
    write_keys: SecretStr = SecretStr("")
    no_auth: bool = False
    access_log: bool = True
    queue_size: int = Field(64, ge=1)
    compact_after: int = Field(5_000, ge=1)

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
