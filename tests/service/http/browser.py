"""Drives a page by its keyboard, and keeps what goes wrong in it."""

import json
import os
import re
import subprocess

from playwright.sync_api import expect

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
WIDE, NARROW = {"width": 1360, "height": 800}, {"width": 390, "height": 740}
MAX_TABS = 120

expect.set_options(timeout=20_000)


class Tab:
    def __init__(self, page):
        self.page, self.problems, self._expected = page, [], []
        page.on("pageerror", self.problems.append)
        page.on("console", self._on_console)
        page.on("request", self._on_request)

    def _on_console(self, message):
        if message.type == "error" and not any(re.search(e, message.text) for e in self._expected):
            self.problems.append(message.text)

    def _on_request(self, request):
        if not request.url.startswith(("http://127.0.0.1", "file:", "data:")):
            self.problems.append(request.url)

    def provokes(self, failure):
        """Chromium itself logs each failed request, so a test that causes one names it."""
        self._expected.append(f"^Failed to load resource: .*{failure}")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def type(self, target, text, *keys):
        """Replaces the text of a box, key by key."""
        target.focus()
        self.press("ControlOrMeta+a", "Backspace")
        self.page.keyboard.type(text)
        self.press(*keys)

    def choose(self, menu, text):
        """Typing the start of an option's text selects it."""
        menu.focus()
        self.page.keyboard.type(text)

    def tab_to(self, target):
        element = target.element_handle()
        for _ in range(MAX_TABS):
            if element.evaluate("node => node === document.activeElement"):
                return
            self.press("Tab")
        raise AssertionError(f"Tab does not reach {target}")

    def find(self, text, *keys):
        self.type(self.page.get_by_role("combobox", name="Find a record"), text, *keys)

    def shows(self, results):
        """Waits until the list holds just these results of the API, in their order."""
        assert results
        names = [
            result["record"]["title"] if "record" in result else result["id"] for result in results
        ]
        expect(self.page.locator("#results h3")).to_have_text(names)
        scores = [f"{result['score']:.2f}".replace("-0.00", "0.00") for result in results]
        expect(self.page.locator("#results .score")).to_have_text(
            [score.replace("-", "−") for score in scores]
        )

    def run_request(self, key=""):
        """The results of the request that the page offers to copy."""
        command = self.page.locator("#curl").text_content().encode()
        output = subprocess.check_output(["sh"], input=command, env=os.environ | {"KEY": key})
        return json.loads(output)["results"]

    def scrolls_sideways(self):
        return self.page.evaluate("document.documentElement.scrollWidth > innerWidth")

    def violations(self, axe):
        self.page.evaluate(axe)
        found = self.page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        return [
            (each["id"], [node["html"] for node in each["nodes"]])
            for each in found
            if each["impact"] in ("serious", "critical")
        ]
