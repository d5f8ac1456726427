"""The explorer and the API's documentation. Their files ship in the wheel."""

from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response

from feat2vec.service.settings import ServerSettings

FILES = {file.name: file for file in (files("feat2vec.service.http") / "static").iterdir()}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}

router = APIRouter()


@router.get("/", include_in_schema=False)
async def explorer() -> Response:
    return _page("explorer.html")


@router.get("/docs", include_in_schema=False)
async def docs() -> Response:
    return _page("docs.html")


@router.get("/static/{name}", include_in_schema=False)
async def static(name: str) -> Response:
    if name not in FILES:
        raise HTTPException(404)
    return Response(FILES[name].read_bytes(), 200, HEADERS, TYPES[name.rpartition(".")[2]])


def _page(name: str) -> Response:
    """Marked if the server has keys, so that the page asks for one before a request is refused."""
    html = FILES[name].read_bytes()
    if ServerSettings().keys(writing=False):
        html = html.replace(b"<html ", b"<html data-needs-key ", 1)
    return Response(html, 200, HEADERS, TYPES["html"])
