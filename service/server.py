"""Starts uvicorn and its workers."""

import os
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir, mkdtemp

import uvicorn

from feat2vec.model.errors import BadInput
from feat2vec.model.inference.storage import verify
from feat2vec.service import logs
from feat2vec.service.settings import ServerSettings
from feat2vec.service.store import relay
from feat2vec.service.store.locks import is_in_use, locked


def serve(settings: ServerSettings) -> None:
    home = settings.open()
    home.use_for_temporary_files()
    home.migrate()
    state = home.catalogue.state()
    if state.served is not None:
        home.fetch(state.served)
        verify(home.models / state.served)
    _check_address(settings)

    with _shared_folder() as folder:
        os.environ.update(settings.environment(), PROMETHEUS_MULTIPROC_DIR=folder)
        os.environ[relay.FOLDER_VARIABLE] = mkdtemp(dir=folder) if settings.workers > 1 else ""
        uvicorn.run(
            "feat2vec.service.http.app:create_app",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            log_config=logs.CONFIG,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            http="feat2vec.service.http.shortcut:ShortcutConnection",
            ws="none",
            timeout_keep_alive=75,  # above a load balancer's usual 60 s, so that it closes first
            timeout_graceful_shutdown=20,
            timeout_worker_healthcheck=60,  # loading a large vocabulary blocks a worker for long
        )


@contextmanager
def _shared_folder() -> Iterator[str]:
    """A private folder for the workers' metrics and relay. It is in RAM if possible, as a mapped
    write on a full disk is a SIGBUS."""
    parent = Path("/dev/shm" if os.access("/dev/shm", os.W_OK) else gettempdir())
    for stale in parent.glob("feat2vec-server-*"):  # left by killed servers
        with suppress(OSError):
            if time.time() - stale.stat().st_mtime > 60 and not is_in_use(stale):
                shutil.rmtree(stale)
    with TemporaryDirectory(prefix="feat2vec-server-", dir=parent) as folder, locked(Path(folder)):
        yield folder


def _check_address(settings: ServerSettings) -> None:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as error:
        raise BadInput(f"cannot listen on {settings.host}:{settings.port}: {error}") from error
