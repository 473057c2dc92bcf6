"""The chat page, in a real browser."""

import re
import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.engine.probes import eventually
from tests.engine.server.talking import KEY

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture(scope="module")
def page(reciter):
    """Unlocked, as a user would. It must ask nothing of another host, and raise no error."""
    if not CHROMIUM:
        pytest.skip("needs chromium on the PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        page, addresses, errors = browser.new_page(), [], []
        page.on("request", lambda request: addresses.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(reciter.url)
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That key was refused.")
        page.get_by_label("API key").fill(KEY)
        page.keyboard.press("Enter")
        expect(page.locator("#model")).to_have_text("reciter")
        yield page
    assert not errors
    assert all(address.startswith(f"{reciter.url}/") for address in addresses)


def say(page, text, afresh=True):
    if afresh:
        page.get_by_role("button", name="New chat").click()
    page.get_by_label("Message").fill(text)
    with page.expect_request("**/chat/completions") as sent:
        page.keyboard.press("Enter")
    return sent.value.post_data_json


def test_it_is_one_document_that_may_load_nothing(http, reciter):
    locked = httpx.get(reciter.url, headers={"Accept": "text/html"})
    assert (locked.status_code, locked.text) == (401, http.get("/").text)
    assert locked.headers["content-security-policy"].startswith("default-src 'none'; script-src 'sha256-")


def test_markdown_is_rendered_and_html_stays_text(page):
    say(page, "@markdown")
    answer = page.locator(".answer")
    expect(answer).to_contain_text("snake_case_name")
    for selector, texts in {
        "h1": ["Rivers"],
        "p > :is(strong, em, code)": ["long", "slow", "<b>"],
        "ol > li > ul > li": ["Blue", "White"],
        "blockquote": ["Still waters"],
        "th, td": ["River", "km", "Nile", "6650"],
        "pre": ["if a < b:\n    print('**')"],
        "img, script, b": [],
    }.items():
        assert answer.locator(selector).all_text_contents() == texts
    links = [link.get_attribute("href") for link in answer.locator("a").all()]
    assert links == ["https://example.com/a_(b)", "https://example.com/secret.png"]
    assert "<script>document.title='run'</script>" in answer.inner_text()
    assert page.title() == "Livepath"


def test_it_streams_shows_its_speed_and_stops(page, reciter):
    aborts = reciter.read_log().count("abort")
    say(page, "@endless")
    expect(page.locator(".answer")).to_contain_text("again again")
    expect(page.locator(".stats")).to_have_text(re.compile(r"^\d+ tokens · \d+\.\d tokens/s$"))
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".stats")).to_contain_text("stopped")
    eventually(lambda: reciter.read_log().count("abort") == aborts + 1, 30)


def test_it_remembers_the_conversation_and_shows_reasoning(page):
    say(page, "@think")
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    assert page.locator("details div").text_content() == "Six by seven."
    sent = say(page, "<i>Why?</i>", afresh=False)
    assert [message["content"] for message in sent["messages"]] == ["@think", "It is 42.", "<i>Why?</i>"]
    expect(page.locator(".user").last).to_have_text("<i>Why?</i>")


@pytest.mark.parametrize(("cue", "complaint"), [("@refuse", "not that"), ("@nan", "not finite")])
def test_a_failure_is_shown_and_the_question_kept(page, cue, complaint):
    say(page, cue)
    expect(page.get_by_role("alert")).to_contain_text(complaint)
    expect(page.get_by_label("Message")).to_have_value(cue)
