"""Wires routes, the worker and its background jobs into one ASGI application."""

import asyncio
import gc
import multiprocessing
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from feat2vec.model.errors import Feat2VecError
from feat2vec.service.http.errors import handle_error
from feat2vec.service.http.middleware import RequestMiddleware
from feat2vec.service.http.routes import browse, embed, pages, records, search, status
from feat2vec.service.http.worker import Worker
from feat2vec.service.index import ann
from feat2vec.service.index.subprocesses import end_with_parent
from feat2vec.service.logs import AccessLog, output
from feat2vec.service.settings import ServerSettings

ROUTERS = (
    search.router,
    embed.router,
    records.router,
    browse.router,
    status.router,
    status.plain_router,
    pages.router,
)


def create_app() -> RequestMiddleware:
    settings = ServerSettings()
    worker, log = Worker(settings), AccessLog()
    worker.home.use_for_temporary_files()  # uvicorn calls this once in each worker process

    async def flush_periodically() -> None:
        while True:
            worker.metrics.flush(worker.follower)
            log.flush()
            await asyncio.sleep(0.25)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        ann.use_one_thread()
        sys.setswitchinterval(0.001)  # how long a pool thread may hold the GIL from the loop
        gc.freeze()
        gc.set_threshold(50_000)  # batches make many objects and hardly any cycles
        if (supervisor := multiprocessing.parent_process()) and supervisor.pid:
            end_with_parent(supervisor.pid)
        worker.follower.start()
        flushing = asyncio.create_task(flush_periodically())
        yield
        flushing.cancel()
        worker.follower.stop()
        log.flush()
        output().drain(seconds=1)

    handled = (Feat2VecError, HTTPException, RequestValidationError, Exception)
    app = FastAPI(
        title="feat2vec",
        version=version("feat2vec"),
        routes=[route for router in ROUTERS for route in router.routes],
        lifespan=lifespan,
        exception_handlers=dict.fromkeys(handled, handle_error),
        redirect_slashes=False,
        docs_url=None,
        redoc_url=None,
    )
    app.openapi()["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    app.openapi()["security"] = [{"key": []}, {}]
    return RequestMiddleware(app, worker, settings, log)
