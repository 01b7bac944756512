"""The page in Chromium. Every test also fails on a console message, a dialog or a request."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import make_tasks
from tests.support.pages import MARKUP, SPELLED, finished_run, viewing
from tests.support.scripted import by_rules, question_of

NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, NAMES)), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium on PATH")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with finished_run(tmp_path_factory.mktemp("page")) as ws:
        ws("audit")
        ws("transfer", "--limit", 4)
        return ws("report")["url"]


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while it lives, this thread has a running event loop."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    pages, troubles = [], []

    def visit(url, **options):
        pages.append(page := browser.new_page(offline=url.startswith("file:"), **options))
        page.set_default_timeout(60_000)
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda trouble: troubles.append(trouble))
        own = (url, f"{url}stamp")
        page.on("request", lambda request: request.url in own or troubles.append(request))
        page.goto(url)
        return page

    yield visit
    for page in pages:
        page.context.close()
    assert troubles == []


def test_markup_and_escapes_stay_text_in_the_title_diffs_grid_and_traces(visit, url):
    page = visit(url)
    assert page.title().startswith("<b>shop & co: Yes")
    page.fill("#find", "onerror")
    assert page.inner_text("#grid tbody th").startswith(f"<i>{MARKUP}")
    assert MARKUP in page.inner_text("#compared")
    *_, asked, said, _ = page.locator("#before-trace pre").all_text_contents()
    assert asked.startswith(SPELLED) and said.startswith(f"{SPELLED}\n[REDACTED]\n")
    assert page.locator("#after-trace .differs pre").last.inner_text() == "APPLES"
    assert "<script>alert(2)</script> know-all" in page.locator("#changes ins").all_inner_texts()
    assert page.locator("main :is(img, script, b)").count() == 0
    assert not {"\x1b", "\x07", "\u202e"} & {*page.content()}


def test_the_keyboard_opens_a_diff_and_walks_the_grid(visit, url):
    page = visit(url)

    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus-visible").count():
                return
        pytest.fail(f"Tab never reached {selector}")

    tab_to("#to-c4")
    page.keyboard.press("Enter")
    assert page.is_visible("#c4 ins") and not page.is_visible("#c2 ins")
    tab_to("#grid td")
    assert (page.input_value("#before"), page.input_value("#after")) == ("0", "4")
    for key in ("ArrowDown", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    assert "validation-1 " in page.inner_text("#compared") and page.input_value("#after") == "2"
    page.keyboard.press("Control+End")
    assert page.inner_text("#place") == "31 to 32 of 32"
    assert "withheld" in page.inner_text("#after-trace")
    page.keyboard.press("Enter")
    assert page.locator("#compared:focus").count() == 1


def test_filters_narrow_the_rows_and_the_columns(visit, url):
    page = visit(url)
    page.select_option("#split", "test")
    page.select_option("#edits", "kept")
    assert page.locator("#grid thead th").all_inner_texts()[2:] == ["start", "c2 ●", "c4 ●"]
    assert page.locator("#grid tbody .fail").count() == page.locator("#grid tbody tr").count() == 8
    page.click("#grid tbody td[data-column='4']")
    assert (page.input_value("#before"), page.input_value("#after")) == ("2", "4")
    page.select_option("#filter", "worse")
    assert page.inner_text("#place") == "No task matches." and not page.is_visible("#comparison")


def test_on_a_dark_phone_nothing_is_cut_off_and_the_theme_can_be_changed(visit, url):
    page = visit(url, viewport={"width": 360, "height": 700}, color_scheme="dark")
    page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
    frames = page.locator("html, .scroll:has(.stacked)")
    overflow = frames.evaluate_all("(all) => all.map((one) => one.scrollWidth - one.clientWidth)")
    assert len(overflow) > 4 and max(overflow) <= 0
    red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    assert page.evaluate(red) < 50
    page.click("#theme")
    assert page.evaluate(red) > 200


def test_without_scripts_all_but_the_grid_is_there(visit, url):
    page = visit(url, java_script_enabled=False)
    page.click("#c1 summary")
    assert page.inner_text("#c1 ins") == "Be polite." and page.is_visible("#score svg circle")
    assert "Yes, it improved" in page.inner_text("h1") and not page.is_visible("#explorer")


def test_view_follows_a_run_from_before_its_start_and_keeps_the_readers_place(visit, bare):
    released = threading.Event()

    def slow_on_the_test(request):
        assert "test set" not in question_of(request) or released.wait(120)
        return by_rules(request)

    bare.server.script = slow_on_the_test
    bare.tasks(make_tasks(train=4, validation=8, test=6))
    with viewing(bare) as viewer, ThreadPoolExecutor() as pool:
        page = visit(viewer.address.url)
        assert "no run yet" in page.inner_text("h1")
        running = pool.submit(bare, "run", "--rounds", 1, "--no-prune")
        try:
            expect(page.locator("h1")).to_have_text("Too early to say: 1 edit kept so far.")
            page.click("#c1 summary")
            page.fill("#find", "train-2")
        finally:
            released.set()
        assert running.result()["test"]["verified"]
        expect(page.locator("h1")).to_contain_text("Yes, it improved")
        assert page.is_visible("#c1 ins") and page.locator("#find:focus").count() == 1
        assert page.inner_text("#place") == "1 to 1 of 1"
        page.close()
