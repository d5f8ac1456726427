"""The explorer, the API's page and the report, in a real browser and with real keys."""

import json
import re
import shutil
import tarfile
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from feat2vec.service.index.filters import _OPERATORS
from tests.programs import missing
from tests.released.test_released import ARCHIVES
from tests.service.http.browser import NARROW, QUIET, WIDE, Tab
from tests.service.http.conftest import MARKUP, ODD_ID


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome") or missing("Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport=WIDE, reduced_motion="reduce") as context:
        yield context.new_page()


@pytest.fixture
def tab(page):
    made = Tab(page)
    yield made
    assert not made.problems and page.title() != "hacked"


@pytest.fixture(scope="module")
def axe(node_modules):
    return (node_modules / "axe-core" / "axe.min.js").read_text()


@pytest.fixture(scope="module")
def locked(cinema_site):
    server = cinema_site.serve("--read-keys", "reader", "--write-keys", "writer")
    yield server
    server.kill()


@pytest.fixture
def report(cinema_site):
    return next(cinema_site.home.models.glob("*/report.html")).as_uri()


def address(server, **query):
    keys = {key: v if isinstance(v, str) else json.dumps(v) for key, v in query.items()}
    return f"{server.url}/#{urlencode(keys)}"


def similar(server, **query):
    return server.results(table="items", include=["record"], **query)


def recommended(server, **query):
    body = {"include": ["record", "explanation"], **query}
    return server.ask("POST", "/recommend", body)["results"]


def give_key(tab, reason, key):
    expect(tab.page.get_by_role("dialog")).to_contain_text(reason)
    tab.page.keyboard.type(key)
    tab.press("Enter")


def test_a_record_is_found_with_the_keyboard(cinema, page, tab):
    page.goto(cinema.url)
    box, heading = page.get_by_role("combobox", name="Find a record"), page.locator("#asked")
    tab.tab_to(box)
    page.keyboard.type("hamlet")
    expect(box).to_have_value("hamlet")
    options = page.get_by_role("listbox").get_by_role("option")
    expect(options).to_contain_text([re.compile("2005.*hamlet2"), re.compile("2004.*hamlet1")])
    tab.press("ArrowDown", "Enter")
    tab.shows(similar(cinema, id="hamlet1"))

    page.keyboard.type("spider")
    expect(options).to_have_count(2)
    page.keyboard.type(" man 2")
    tab.press("Enter")  # before the answer, and while the earlier text's first match is another
    expect(heading).to_have_text("Similar to Spider-Man 2")
    tab.find("the matrix", "ArrowDown", "ArrowDown", "ArrowUp", "Enter")
    expect(heading).to_have_text("Similar to Matrix Reloaded, The")

    tab.find("no such film")
    expect(page.locator("#finder")).to_contain_text("Nothing matches")
    tab.press("Tab")
    expect(box).not_to_be_focused()
    expect(page.locator("#finder")).not_to_contain_text("Nothing matches")


def test_the_address_holds_the_whole_query(cinema, page, tab):
    page.goto(address(cinema, id="i1"))
    first = similar(cinema, id="i1")
    tab.shows(first)
    tab.find("unique", "Enter")
    expect(page.locator("#asked")).to_have_text(f"Similar to {MARKUP}")
    expect(page.locator("#map .near")).to_have_count(10)
    page.get_by_role("slider", name="brand").focus()
    tab.press("ArrowLeft", "ArrowLeft")
    tab.choose(page.get_by_role("combobox", name="Results"), "20")
    tuned = similar(cinema, id=ODD_ID, field_weights={"brand": 0.5}, k=20)
    tab.shows(tuned)
    tab.shows(tab.run_request())

    page.reload()
    tab.shows(tuned)
    expect(page.get_by_role("slider", name="brand")).to_have_value("0.5")
    for _ in range(2):
        page.go_back()
    tab.shows(similar(cinema, id=ODD_ID))
    page.go_back()
    tab.shows(first)

    page.goto(f"{cinema.url}/#filter=%7B%22pri")
    expect(page.get_by_role("alert")).to_contain_text("The address is cut off")


def test_a_new_record_takes_its_values_from_the_table(cinema, page, tab):
    page.goto(address(cinema, id="i1"))
    page.get_by_role("button", name="Clear").press("Enter")
    expect(page.locator("#asked")).to_have_text("Nothing asked yet")
    expect(page.locator("#curl")).to_be_empty()
    tags = page.get_by_role("combobox", name="tags")
    tab.type(tags, "horror", "Enter")
    tab.shows(similar(cinema, record={"tags": ["Horror"]}))
    page.get_by_role("button", name="Remove Horror").press("Enter")
    tab.type(tags, "action, Sci-Fi", "Enter")
    expect(page.locator("#subject .chip span")).to_have_text(["Action", "Sci-Fi"])
    tab.type(tags, "novel", "Enter")
    expect(page.locator("#status")).to_contain_text("tags: novel")
    tab.type(page.get_by_role("textbox", name="title"), "word1x2")
    record = {"tags": ["Action", "Sci-Fi", "novel"], "title": "word1x2"}
    tab.shows(similar(cinema, record=record))
    tab.choose(page.get_by_label("Rank"), "items.b")
    tab.shows(cinema.results(table="items", record=record, target="items.brand"))
    tab.shows(tab.run_request())


@pytest.mark.parametrize("padding", ["", "é" * 70_000], ids=["short", "long"])
def test_the_copied_request_carries_any_text(cinema, page, tab, padding):
    record = {"title": f"word1x2 '\x7f $(exit 1) `exit 1` \\ \nJSON\n{padding}"}
    page.goto(address(cinema, record=record))
    tab.shows(similar(cinema, record=record))
    assert "\x7f" not in page.locator("#curl").text_content()
    tab.shows(tab.run_request())


def test_filters_and_boosts_are_chosen_from_fields_and_values(cinema, page, tab):
    page.goto(address(cinema, id="i1"))
    tab.choose(page.get_by_label("Filter field"), "tags")
    tab.press("Tab", "Tab")
    page.keyboard.type("TAG2X1, tag3x1")
    tab.press("Enter")
    expect(page.locator("#tuning .chip span")).to_have_text(["tags is tag2x1 or tag3x1"])
    page.get_by_label("Filter field").press("ArrowDown")
    expect(page.locator("#tuning")).to_contain_text("From 1 to 2005")
    tab.press("Tab", "Tab", "5", "0", "Enter")
    where = {"tags": {"$in": ["tag2x1", "tag3x1"]}, "price": {"$gte": 50}}
    tab.shows(similar(cinema, id="i1", filter=where))

    tab.choose(page.get_by_label("Boost field"), "popularity")
    tab.press("Tab", "0", ".", "2", "Tab", "Tab", "Enter")
    boost = [{"field": "$popularity", "add": 0.2}]
    tab.shows(similar(cinema, id="i1", filter=where, boost=boost))
    page.get_by_role("button", name="Remove price at least 50").press("Enter")
    tab.shows(similar(cinema, id="i1", filter={"tags": where["tags"]}, boost=boost))

    page.get_by_text("Filter as JSON").press("Enter")
    text = page.get_by_label("Filter as JSON")
    assert json.loads(text.input_value()) == {"tags": where["tags"]}
    tab.type(text, '{"price":-1')
    expect(page.locator("#tuning")).to_contain_text("not valid JSON yet")
    page.keyboard.type("}")
    expect(page.locator("#status")).to_contain_text("Nothing that can be ranked passes the filter")
    expect(page.locator("#tuning .chip span")).to_have_text(["price is -1", "+0.2 by popularity"])


def test_a_user_has_their_history_beside_recommendations_and_reasons(cinema, page, tab):
    page.goto(cinema.url)
    tab.choose(page.get_by_label("Table"), "users")
    expect(page.locator("#asked")).to_have_text("Recommended for user u0")
    tab.find("u1", "Enter")
    results = recommended(cinema, user="u1")
    tab.shows(results)
    tab.shows(tab.run_request())

    likes = cinema.ask("GET", "/tables/likes/records?user=u1")["records"]
    titles = {like["item"]: cinema.record(like["item"])["title"] for like in likes}
    page.get_by_role("button", name="Show older").press("Enter")
    expect(page.locator(".items a")).to_have_text(list(titles.values()))
    first, reasons = page.locator("#results li").first, results[0]["explanation"]
    expect(first.locator(".reasons b")).to_have_text([titles[reason["id"]] for reason in reasons])
    expect(first).to_contain_text("taste")
    first.get_by_role("link").focus()
    expect(page.locator(".items .reason")).to_have_count(3)

    tab.find("stranger", "Enter")
    expect(page.locator("#status")).to_contain_text(re.compile("user: stranger.*popular now"))
    page.go_back()
    tab.shows(results)
    tab.choose(page.get_by_label("Had before"), "only")
    tab.shows(recommended(cinema, user="u1", only_seen=True))


def test_a_new_user_of_a_model_without_a_recommender(new_site, tmp_path, page, tab):
    with tarfile.open(ARCHIVES[0]) as archive:
        archive.extractall(tmp_path, filter="data")
    server = new_site(home="sqlite/home").serve()
    server.put({"user": "fresh", "item": "i1"}, table="likes")
    tab.provokes("404")
    page.goto(address(server, view="user", user="fresh"))
    tab.shows(recommended(server, user="fresh"))


def test_a_visit_changes_with_each_click(cinema, page, tab):
    page.goto(cinema.url)
    page.get_by_role("link", name="For a visit").press("Enter")
    history = []
    for _ in range(2):
        results = recommended(cinema, history=history)
        tab.shows(results)
        history.append(results[0]["id"])
        expect(page.locator("#asked" if history[1:] else "#tab-visit")).to_be_focused()
        tab.tab_to(page.locator("#results a").first)
        tab.press("Enter")
    tab.shows(recommended(cinema, history=history))
    tab.find("unique", "Enter")
    tab.shows(recommended(cinema, history=[*history, ODD_ID]))
    expect(page.locator(".items a").last).to_have_text(MARKUP)
    page.locator(".items button").first.click()
    tab.shows(recommended(cinema, history=[history[1], ODD_ID]))
    tab.shows(tab.run_request())


def test_the_map_drops_a_deleted_record(cinema, page, tab):
    cinema.put({"id": "short-lived", "title": "unique and short-lived"})
    page.goto(address(cinema, id="i1"))
    dot = page.locator("#map circle", has_text="short-lived")
    expect(dot).to_have_count(1)
    cinema.ask("DELETE", "/tables/items/records/short-lived")
    tab.find("amelie", "Enter")
    expect(page.locator("#asked")).to_contain_text("Amélie")
    expect(page.locator("#map .near")).to_have_count(10)
    expect(dot).to_have_count(0)


def test_slow_and_failed_requests_look_like_what_they_are(cinema, page, tab):
    page.goto(address(cinema, id="i1"))
    expect(page.locator("#map .near")).to_have_count(10)
    held, alert = [], page.get_by_role("alert")
    page.route("**/similar", lambda route: held.append(route), times=1)
    with page.expect_request("**/similar"):
        tab.find("amelie", "Enter")
    expect(page.locator("#asked")).to_have_text("Loading…")
    expect(page.locator("#results h3")).to_have_count(0)
    tab.find("i2", "Enter")
    expect(page.locator("#map .near")).to_have_count(10)
    with page.expect_request_finished(lambda request: "amelie" in (request.post_data or "")):
        held[0].continue_()
    tab.shows(similar(cinema, id="i2"))

    tab.provokes("ERR_FAILED|502|404")
    page.route("**/similar", lambda route: route.abort(), times=1)
    tab.find("i3", "Enter")
    expect(alert).to_contain_text("The server cannot be reached.")
    expect(page.locator("#results li")).to_have_count(0)
    page.route("**/similar", lambda route: route.fulfill(status=502, body="<html>"), times=1)
    alert.get_by_role("button").press("Enter")
    expect(alert).to_contain_text("(status 502) is not feat2vec's")
    alert.get_by_role("button").press("Enter")
    tab.shows(similar(cinema, id="i3"))
    page.goto(address(cinema, id="gone"))
    expect(alert).to_contain_text("items has no record with the id")


def test_the_explorer_asks_for_a_key(cinema, locked, page, tab):
    page.goto(address(locked, view="user", user="u2"))
    give_key(tab, "needs a key", "reader")
    tab.shows(recommended(cinema, user="u2"))
    assert "reader" not in page.content() + page.url
    tab.shows(tab.run_request(key="reader"))

    assert not tab.problems
    tab.provokes("401")
    page.get_by_role("button", name="Change key").press("Enter")
    give_key(tab, "another key", "wrong")
    give_key(tab, "was refused", "writer")
    tab.shows(recommended(cinema, user="u2"))


def test_every_example_works_as_given(cinema, page, tab):
    page.goto(f"{cinema.url}/docs")
    paths = cinema.ask("GET", "/openapi.json")["paths"]
    operations = page.locator("#operations details")
    expect(operations).to_have_count(sum(map(len, paths.values())))
    for each in operations.all():
        each.locator("summary").press("Enter")
        for position in range(each.locator("option").count() or 1):
            if position:
                each.locator("select").press("ArrowDown")
            each.locator("button").press("Enter")
            expect(each.locator(".outcome")).to_contain_text("Status 200")
        each.locator("summary").press("Enter")
        is_put = each.locator("summary").inner_text().startswith("PUT")
        assert (cinema.record("docs-example") is not None) == is_put
    language = set(re.findall(r"\$\w+", page.locator("#filters").inner_text()))
    assert language == {*_OPERATORS, "$and", "$or"}


def test_the_key_of_the_api_page_can_be_changed(locked, page, tab):
    page.goto(f"{locked.url}/docs")
    give_key(tab, "needs a key", "reader")
    delete = page.locator("details", has_text="DELETE /tables")
    send, outcome = delete.get_by_role("button", name="Send"), delete.locator(".outcome")
    delete.locator("summary").press("Enter")
    tab.provokes("403|ERR_FAILED")
    send.press("Enter")
    expect(outcome).to_contain_text("Status 403. To write, give a write key")
    page.get_by_role("button", name="Change key").press("Enter")
    give_key(tab, "another key", "writer")
    expect(page.locator("dialog")).to_have_count(0)
    send.press("Enter")
    expect(outcome).to_contain_text('"deleted": 1')

    page.route("**/records", lambda route: route.abort())
    send.press("Enter")
    expect(outcome).to_have_text("The server cannot be reached.")


def test_a_catalogue_without_interactions(shop, page, tab):
    page.goto(address(shop, view="visit"))
    expect(page.locator("#status")).to_contain_text("Find an item to start")
    expect(page.locator("#tabs a")).to_have_text(["Similar", "For a visit"])
    tab.find("i7", "Enter")
    tab.shows(recommended(shop, history=["i7"]))


def test_a_narrow_screen_shows_results_and_never_scrolls_sideways(cinema, report, page, tab):
    page.set_viewport_size(NARROW)
    for query in ({"id": ODD_ID}, {"view": "user"}, {"view": "visit", "history": [ODD_ID]}):
        page.goto(address(cinema, **query))
        expect(page.locator("#results h3").nth(1)).to_be_in_viewport()
        for summary in page.locator(".panel > summary").all():
            summary.press("Enter")
        expect(page.get_by_label("Filter field")).to_be_visible()
        assert not tab.scrolls_sideways()
        page.goto("about:blank")
    page.goto(f"{cinema.url}/docs")
    page.locator("summary").first.press("Enter")
    assert not tab.scrolls_sideways()
    page.goto(report)
    assert not tab.scrolls_sideways()
    expect(page.locator("h1")).to_contain_text(re.compile("^This model (beats|is level|loses)"))


def test_axe_finds_no_serious_violation(axe, locked, report, page, tab):
    page.goto(address(locked, id="i1", filter={"in_stock": True}))
    expect(page.get_by_role("dialog")).to_be_visible()
    assert tab.violations(axe) == []
    give_key(tab, "needs a key", "reader")
    expect(page.locator("#map .near")).to_have_count(10)
    tab.choose(page.get_by_label("Boost field"), "brand")
    tab.find("hamlet")
    expect(page.get_by_role("listbox")).to_be_visible()
    assert tab.violations(axe) == []
    tab.press("Escape")
    for scheme, view, heading in (("dark", "user", "Recommended"), ("light", "visit", "After")):
        page.emulate_media(color_scheme=scheme)
        page.goto(address(locked, view=view, history=["i1"]))
        expect(page.locator("#asked")).to_contain_text(heading)
        assert tab.violations(axe) == []
    page.goto(f"{locked.url}/docs")
    page.locator("summary").first.press("Enter")
    page.get_by_role("button", name="Send").press("Enter")
    expect(page.locator(".success")).to_be_visible()
    assert tab.violations(axe) == []
    page.goto(report)
    assert tab.violations(axe) == []
