"""The chat page, in a real browser."""

import json
import os
import re
import shutil
import socket
from contextlib import contextmanager, suppress

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.engine.checkpoints import edited_copy
from tests.engine.probes import eventually, starting
from tests.engine.server.scripted import MARKDOWN, TEMPLATE
from tests.engine.server.talking import KEY

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FOX = "The quick brown fox jumps"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        yield browser


@contextmanager
def visiting(browser, url):
    """A page with empty storage. It must ask nothing of another host, and raise no error."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, addresses, errors = context.new_page(), [], []
        page.on("request", lambda request: addresses.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        yield page
    assert not errors
    assert all(address.startswith(f"{url}/") for address in addresses)


@pytest.fixture
def page(browser, reciter):
    with visiting(browser, reciter.url) as page:
        unlock(page)
        yield page


def unlock(page):
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Model")).to_have_value("reciter")


def click(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


@contextmanager
def asking(page, waits=True):
    """Yields a list, which gets the contents of the messages that the page sends."""
    contents = []
    with page.expect_request("**/chat/completions") as sent:
        yield contents
    contents += [message["content"] for message in sent.value.post_data_json["messages"]]
    if waits:
        expect(page.get_by_role("button", name="Send")).to_be_visible()


def say(page, text, waits=True):
    page.get_by_label("Message").fill(text)
    with asking(page, waits) as contents:
        page.keyboard.press("Enter")
    return contents


def answer_with(page, text):
    """Stands in for a model that says this."""
    chunk = {
        "choices": [{"delta": {"content": text}, "finish_reason": "stop"}],
        "usage": {"completion_tokens": 1},
    }
    body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    page.route("**/chat/completions", lambda route: route.fulfill(body=body), times=1)
    say(page, "Say it")
    return page.locator(".answer").last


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


def test_a_wrong_key_is_refused(browser, reciter):
    with visiting(browser, reciter.url) as page:
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That key was refused.")


def test_markdown_does_not_change_what_was_said(page):
    said = [
        "2**3 and 2**4",
        "(a+b)**2 - π**2 + x**y**z",
        "2*3*4 and a * b * c and 2 ** 3 ** 4",
        "f(*args, **kwargs) calls g(*args, **kwargs)",
        "src/*/a.py, b/*/c and *.txt or *.md; **/*.js or lib/**",
        r"C:\Users\_me\*.txt and \\server\share, \d+\.\d+ and \*this\*",
        r"\(x_1 *y* x_2\) and \[ \frac{a}_{b} + {c}_ d \] cost \$5",
        "$$\nx\n- y\n$$",
        "__init__, _private_ and a_b_c",
        "/* one */ and char *p, *q; a~~b~~c",
        ">= 5, >>> 1 and a[i](x)",
        "*" * 5000 + "x" + " **a" * 5000,
    ]
    assert answer_with(page, "\n\n".join(said)).locator("p").all_text_contents() == said
    answer = answer_with(page, "7. a\n3. b\n\n| x | y |\n|-|-|\n| `a|b` | c \\| d |")
    assert [item.get_attribute("value") for item in answer.locator("li").all()] == ["7", "3"]
    assert answer.locator("td").all_text_contents() == ["a|b", "c \\| d"]
    answer = answer_with(page, "**Note:** (*a b*), ***c***. _d e_ ~~f~~ **`g`** 是**重点**了 *h **i** j*")
    assert answer.text_content() == "Note: (a b), c. d e f g 是重点了 h i j"
    assert answer.locator("strong").all_text_contents() == ["Note:", "c", "g", "重点", "i"]


def test_it_streams_through_a_double_click_shows_its_speed_and_stops(page, reciter):
    aborts = reciter.read_log().count("abort")
    page.get_by_label("Message").fill("@endless")
    page.get_by_role("button", name="Send").dblclick(delay=50)
    expect(page.get_by_role("button", name="Stop")).to_be_enabled()
    expect(page.locator(".answer")).to_contain_text("again again")
    expect(page.locator(".stats")).to_have_text(re.compile(r"^reciter · \d+ tokens · \d+\.\d tokens/s$"))
    page.get_by_label("Message").fill("a draft")
    page.get_by_role("button", name="Stop").dblclick(delay=100)
    expect(page.locator(".stats")).to_contain_text("stopped")
    expect(page.get_by_label("Message")).to_have_value("a draft")
    eventually(lambda: reciter.read_log().count("abort") == aborts + 1, 30)


def test_it_remembers_the_conversation_and_shows_reasoning(page):
    say(page, "@think")
    assert page.locator("details div").text_content() == "Six by seven."
    assert say(page, "Why?") == ["@think", "It is 42.", "Why?"]


def test_a_reload_keeps_the_chat_the_settings_and_the_draft(page):
    click(page, "Settings")
    page.get_by_label("System prompt").fill("Be brief.")
    page.get_by_label("Thinking tokens").fill("1")
    page.get_by_label("Model").select_option("alias")
    say(page, "@think")
    say(page, "@endless", waits=False)
    expect(page.locator(".answer").last).to_contain_text("again again")
    page.get_by_label("Message").fill("<i>Why?</i>")
    page.reload()
    expect(page.get_by_label("Model")).to_have_value("alias")
    expect(page.get_by_label("Message")).to_have_value("<i>Why?</i>")
    expect(page.locator("details div").first).to_have_text("Six by")
    expect(page.locator(".stats").last).to_contain_text("interrupted")
    with asking(page) as sent:
        page.keyboard.press("Enter")
    assert sent[:4] + sent[5:] == ["Be brief.", "@think", "It is 42.", "@endless", "<i>Why?</i>"]
    assert sent[4].startswith(" again again")
    expect(page.locator(".user").last).to_have_text("<i>Why?</i>")


def test_chats_are_listed_in_every_tab_and_deleting_can_be_undone(page, reciter):
    other = page.context.new_page()
    other.goto(reciter.url)
    say(page, "@fox")
    click(page, "New chat")
    assert say(page, "<b>Hi</b>") == ["<b>Hi</b>"]
    for tab in (page, other):
        expect(tab.locator("nav .title")).to_have_text(["<b>Hi</b>", "@fox"])
    page.get_by_role("button", name="Delete this chat").first.dblclick()
    expect(other.locator("nav .title")).to_have_text(["@fox"])
    click(page, "Undo")
    expect(page.locator(".answer")).to_have_text("Hello there.")
    page.set_viewport_size({"width": 360, "height": 640})
    click(page, "Chats")
    click(page, "@fox")
    expect(page.locator(".answer")).to_have_text(FOX)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_damaged_or_full_storage_does_not_stop_it(page):
    page.evaluate("""() => {
        localStorage["livepath:/:chat:a"] = "{";
        localStorage["livepath:/:chat:b"] = '{"id": "b", "turns": [1]}';
        for (let size = 1 << 22; size; size >>= 1) try { localStorage[size] = "x".repeat(size) } catch {}
    }""")
    page.reload()
    expect(page.get_by_label("Model")).to_be_visible()
    say(page, "@fox")
    expect(page.locator(".answer")).to_have_text(FOX)
    expect(page.get_by_role("alert")).to_contain_text("storage is full")


def test_retry_edit_and_copy(page):
    say(page, "@fox")
    say(page, "@markdown")
    for name, copied in (("answer", "".join(MARKDOWN)), ("code", "if a < b:\n    print('**')")):
        click(page, f"Copy the {name}")
        assert page.evaluate("navigator.clipboard.readText()") == copied
    with asking(page) as sent:
        click(page, "Retry")
    assert sent == ["@fox", FOX, "@markdown"]
    page.get_by_role("button", name="Edit").first.click()
    page.get_by_label("Your question").fill("@eot")
    with asking(page) as sent:
        page.keyboard.press("Enter")
    assert sent == ["@eot"]
    expect(page.locator(".answer")).to_have_text(["Bye."])
    click(page, "Undo")
    expect(page.locator(".user")).to_have_text(["@fox", "@markdown"])


@pytest.mark.parametrize(("cue", "complaint"), [("@refuse", "not that"), ("@nan", "not finite")])
def test_a_failed_question_is_kept_beside_the_next(page, cue, complaint):
    held = []
    page.route("**/chat/completions", lambda route: held.append(route), times=1)
    say(page, cue, waits=False)
    page.get_by_label("Message").fill("The next")
    held[0].continue_()
    expect(page.get_by_role("alert")).to_contain_text(complaint)
    expect(page.get_by_label("Message")).to_have_value("The next")
    assert say(page, "The next") == ["The next"]
    expect(page.locator(".user")).to_have_text([cue, "The next"])


def test_a_full_context_offers_a_way_on(page):
    say(page, "a" * 110_000)
    expect(page.get_by_role("alert")).to_contain_text("This question, with any system prompt, does not fit")
    click(page, "New chat")
    answer_with(page, "a " * 50_000)
    say(page, "@fox")
    expect(page.get_by_role("alert")).to_have_text(
        "This chat no longer fits in the model's context of 100,000 tokens."
    )
    click(page, "Go on without the earliest turns")
    expect(page.locator(".answer").last).to_have_text(FOX)
    say(page, "a" * 110_000)  # leaving out more cannot help this one, so no more is left out
    expect(page.get_by_role("alert")).to_contain_text("This question")
    expect(page.locator(".cut + .turn .user")).to_have_text("@fox")
    assert say(page, "Hi") == ["@fox", FOX, "Hi"]


def test_it_waits_for_the_models_and_offers_those_that_chat(browser, scripted, tmp_path):
    """One template is a pipe, so the server is loading until the test writes it."""
    os.mkfifo(pipe := tmp_path / "template")
    base = edited_copy(scripted, tmp_path / "base", "tokenizer_config.json", chat_template=None)
    models = [
        {"model": str(base), "served-model-name": "base"},
        {"model": str(scripted), "served-model-name": "slow", "chat-template": str(pipe)},
        {
            "model": str(scripted),
            "served-model-name": "brief",
            "override-generation-config": {"max_new_tokens": 1},
        },
    ]
    (tmp_path / "serve.yaml").write_text(json.dumps({"models": models, "threads": 1}))
    with socket.create_server(("127.0.0.1", 0)) as finder:
        port = finder.getsockname()[1]
    url = f"http://127.0.0.1:{port}"

    def is_listening():
        with suppress(httpx.ConnectError):
            return httpx.get(url).json()["error"]["code"] == "loading"

    with starting("serve", "--config", tmp_path / "serve.yaml", "--port", port):
        eventually(is_listening)
        with visiting(browser, url) as page:
            expect(page.get_by_role("heading", name="The model is loading")).to_be_visible()
            page.get_by_label("Message").fill("@fox")
            pipe.write_text(TEMPLATE)
            expect(page.locator("option")).to_have_text(["slow", "brief"])
            page.get_by_label("Model").select_option("brief")
            click(page, "Send")
            expect(page.locator(".answer")).to_have_text("The quick")
            expect(page.locator(".stats")).to_have_text("brief · 1 token · reached the token limit")
