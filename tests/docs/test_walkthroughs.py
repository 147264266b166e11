"""The README's and the tutorial's commands and code, as they are written, and the example shop."""

import html
import json
import re
import shutil
import time
import urllib.request
from urllib.error import HTTPError, URLError
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.docs.pages import ROOT, blocks
from tests.docs.terminal import Terminal, fits


def test_the_readme(settings, tmp_path):
    covered_elsewhere, *steps = (it for it in blocks(ROOT / "README.md") if it.language)
    assert re.findall(r"^\./run (\w+)", covered_elsewhere.text, re.MULTILINE) == ["demo", "test"]
    with Terminal(tmp_path, settings) as terminal:
        printed = terminal.follow(steps)

    events = len((tmp_path / "data" / "behavior_log.csv").read_text().splitlines()) - 1
    [applied] = re.findall(r"Caught up\. ([\d,]+) events applied, 0 records waiting", printed)
    assert 0.99 * events < int(applied.replace(",", "")) <= events  # a few times are impossible
    assert re.search(r"^User 42: [\d,]+ events\n  Categories$", printed, re.MULTILINE)
    assert re.search(r"User 42 \(model v1-\w+\)\n  ad +click rate\n(  \d+ +[\d.]+%\n){5}", printed)
    assert re.search(r"^\[\d+, \d+, \d+\]$", printed, re.MULTILINE)


def test_the_tutorial_and_its_shop(settings, tmp_path):
    install, *steps, stop = blocks(ROOT / "docs" / "tutorial.md")
    assert "pip install" in install.text  # the tests' own environment stands for that block
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    with Terminal(tmp_path, settings) as terminal:
        terminal.follow(steps)
        visitor = Visitor(terminal.ports["8000"])
        _eventually(visitor.can_enter)
        _go_shopping(visitor, terminal)
        _try_wrong_requests(visitor)

        terminal.run("kill %2; wait %2 || true")  # the worker
        page = visitor.open("/product?sku=SKI-101")
        assert "<h1>Drift Skis</h1>" in page
        assert _shelf(page) == []
        terminal.follow([stop])


def _go_shopping(visitor, terminal):
    home = visitor.open("/")
    assert len(_shelf(home)) == 4
    assert "Mug &quot;I &lt;3 mud&quot;" in home
    for page in (home, visitor.open("/product?sku=CAM-117")):
        assert "I <3" not in page

    visitor.open("/product?sku=SKI-101")
    first, second, *_ = shelf = _shelf(visitor.open("/cart?sku=SKI-101", "POST"))
    assert _sku(first).startswith("SKI-")
    assert "SKI-101" not in map(_sku, shelf)
    visitor.open(first)
    visitor.open(second.replace("/product", "/dismiss"), "POST")

    def counts():
        """The shop's click joins the tutorial's only if it named the right answer."""
        joins = json.loads(terminal.run("freshrank learning --json"))["joins"]
        return joins.get("joined_clicks") == 2 and joins.get("dismissals") == 2

    _eventually(counts)

    def tracked():
        user = json.loads(terminal.run(f"freshrank user show {visitor.name} --json"))
        return user["events"] == 4 and _sku(second) not in user["recall"]

    _eventually(tracked)


def _try_wrong_requests(visitor):
    stranger = Visitor(visitor.port)
    for who, path, method, headers, status in (
        (visitor, "/product?sku=%3Cb%3E", "GET", {}, 404),
        (visitor, "/", "GET", {"Host": "shop.example"}, 400),
        (stranger, "/cart?sku=SKI-101", "POST", {}, 403),
    ):
        with pytest.raises(HTTPError, match=str(status)):
            who.open(path, method, headers)


class Visitor:
    def __init__(self, port):
        self.port, self._cookies = port, urllib.request.HTTPCookieProcessor()
        self._browser = urllib.request.build_opener(self._cookies, urllib.request.ProxyHandler({}))

    @property
    def name(self):
        [cookie] = self._cookies.cookiejar
        return cookie.value

    def open(self, path, method="GET", headers=None):
        url = f"http://127.0.0.1:{self.port}{path}"
        request = urllib.request.Request(url, headers=headers or {}, method=method)
        with self._browser.open(request, timeout=60) as page:
            return page.read().decode()

    def can_enter(self):
        try:
            return self.open("/style.css")
        except URLError:
            return False


def _shelf(page):
    return [html.unescape(it) for it in re.findall(r'<article><a href="([^"]+)"', page)]


def _sku(link):
    return parse_qs(urlsplit(link).query)["sku"][0]


def _eventually(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, holds.__name__
        time.sleep(1)


@pytest.mark.parametrize(
    ("shown", "expected"),
    [("a 1\nb 2", True), ("a ...\nc 3", True), ("a 1\nc 3", False), ("a", False), ("a...3", False)],
)
def test_a_page_must_show_what_is_printed(shown, expected):
    assert fits(shown, "a 1\nb 2\nc 3\n") == expected
