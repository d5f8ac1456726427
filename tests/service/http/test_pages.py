"""The explorer, the API's page and the report, in a real browser."""

import json
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import data
from tests.programs import missing

MARKUP = "<img src=x onerror=\"document.title='hacked'\"> it's Ünïque"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture
def page():
    program = shutil.which("chromium") or shutil.which("google-chrome") or missing("Chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=QUIET).new_page()
        problems = []
        page.on("pageerror", problems.append)
        page.on(
            "request",
            lambda r: r.url.startswith(("http://127.0.0.1", "file:")) or problems.append(r),
        )
        yield page
        assert not problems and page.title() != "hacked"


def test_the_explorer(sqlite_site, page):
    sqlite_site.fill([*data.items(), data.item(301) | {"id": "x'y", "title": MARKUP}]).train()
    server = sqlite_site.serve()
    page.goto(server.url)
    names = page.locator("#results li :is(button, b)")

    def shows(**query):
        results = server.results(k=12, include=["record"], **query)
        expect(names).to_have_text([result["record"]["title"] for result in results])

    shows(id="i0")
    page.fill("#find", "ünÏque")
    page.get_by_role("button", name=MARKUP).click()
    expect(page.locator("#asked")).to_have_text(f"Nearest to {MARKUP}")
    shows(id="x'y")
    expect(page.locator("#map .near")).to_have_count(12)

    page.fill("#weights [name=brand]", "0")
    page.fill("#filter", '{"in_stock": true}')
    query = {"field_weights": {"brand": 0}, "filter": {"in_stock": True}}
    shows(id="x'y", **query)
    copied = subprocess.check_output(["sh", "-c", page.inner_text("#curl")])
    assert json.loads(copied)["results"] == server.results(id="x'y", **query)

    page.click("#clear")
    page.fill("#record [name=tags]", "tag3x1 | novel")
    shows(record={"tags": ["tag3x1", "novel"]}, **query)
    expect(page.locator("#unknown")).to_contain_text("tags: novel")
    page.fill("#record [name=price]", "cheap")
    expect(page.locator("#problem")).to_contain_text("expected a number")
    page.fill("#record [name=price]", "")
    page.select_option("#target", "items.brand")
    expect(names).to_have_text(
        server.ids(record={"tags": ["tag3x1", "novel"]}, target="items.brand", k=12)
    )


def test_both_pages_ask_for_a_key(sqlite_site, page):
    sqlite_site.fill().train()
    server = sqlite_site.serve("--read-keys", "secret")
    page.goto(server.url)
    for key, prompt in (("wrong", "needs a key"), ("secret", "refused")):
        expect(page.locator("dialog")).to_contain_text(prompt)
        page.fill("#key", key)
        page.press("#key", "Enter")
    expect(page.locator("#results li")).to_have_count(12)
    assert "secret" not in page.inner_text("#curl")

    page.goto(f"{server.url}/docs")
    similar = page.locator("details").first
    similar.locator("summary").click()
    similar.get_by_label("Body").fill('{"id": "i1", "k": 1}')
    similar.get_by_role("button").click()
    expect(similar.locator("pre")).to_contain_text('"results"')


def test_the_report(sqlite_site, page):
    version = sqlite_site.fill(
        [item | {"title": f"{MARKUP} {item['title']}"} for item in data.items()]
    ).train()
    page.goto((sqlite_site.home.models / version / "report.html").as_uri())
    expect(page.locator("svg")).to_have_count(2)
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("body")).to_contain_text(MARKUP)
