"""Images through every dialect, the batch command, the terminal and the chat page."""

import json

import anthropic
import httpx
import ollama
import openai
import pytest
from playwright.sync_api import expect

from livepath import SamplingParams
from tests.engine.gguf_files import livepath
from tests.engine.images.pictures import TALL, WIDE, data_url, encoded, picture, saved, user
from tests.engine.images.towers import tower_folder
from tests.engine.probes import open_llm, served_metric, serving
from tests.engine.server.test_page import asking, browser, click, visiting  # noqa: F401
from tests.engine.server.test_text import CHAT, MESSAGES, RESPONSES, after_a_call

TOKENS = 12
GREEDY = SamplingParams(temperature=0, max_tokens=TOKENS)
QUESTION = "What is this?"
OPTIONS = {"temperature": 0, "num_predict": TOKENS}


@pytest.fixture(scope="module")
def llm():
    return open_llm(tower_folder("smolvlm"), threads=1)


@pytest.fixture(scope="module")
def expected(llm):
    wide, tall = (llm.chat([user(image, QUESTION)], GREEDY)[0] for image in (WIDE, TALL))
    assert wide.outputs[0].text != tall.outputs[0].text
    return wide.outputs[0].text, len(wide.prompt_token_ids)


@pytest.fixture(scope="module")
def url():
    with serving("serve", tower_folder("smolvlm"), "--served-model-name=m", "--threads=1") as url:
        yield url


def as_source(image):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(image)}}


def test_every_dialect_gives_the_same_answer_from_one_encoding(url, expected):
    before = served_metric(url, "livepath:encoder_runs_total")
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
    chat = client.chat.completions.create(
        model="m", messages=[user(WIDE, QUESTION)], temperature=0, max_tokens=TOKENS
    )
    assert (chat.choices[0].message.content, chat.usage.prompt_tokens) == expected

    parts = [
        {"type": "input_image", "image_url": data_url(WIDE), "detail": "auto"},
        {"type": "input_text", "text": QUESTION},
    ]
    response = client.responses.create(
        model="m", input=[user(*parts)], temperature=0, max_output_tokens=TOKENS
    )
    assert (response.output_text, response.usage.input_tokens) == expected

    claude = anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0).messages
    for block in (as_source(WIDE), {"type": "image", "source": {"type": "url", "url": data_url(WIDE)}}):
        asked = {"model": "m", "messages": [user(block, QUESTION)]}
        message = claude.create(**asked, max_tokens=TOKENS, extra_body={"temperature": 0})
        assert (message.content[0].text, claude.count_tokens(**asked).input_tokens) == expected

    llama = ollama.Client(url)
    reply = llama.chat("m", [{"role": "user", "content": QUESTION, "images": [saved(WIDE)]}], options=OPTIONS)
    assert (reply.message.content, reply.prompt_eval_count) == expected
    reply = llama.generate("m", QUESTION, images=[saved(WIDE)], options=OPTIONS)
    assert (reply.response, reply.prompt_eval_count) == expected
    assert "vision" in llama.show("m").capabilities
    assert served_metric(url, "livepath:encoder_runs_total") == before + 7


def test_ollama_s_raw_prompts_and_context(url, llm):
    llama, image = ollama.Client(url), {"multi_modal_data": {"image": TALL}}
    raw = llama.generate("m", "<image>It is", images=[saved(TALL)], raw=True, options=OPTIONS)
    assert raw.response == llm.generate({"prompt": "<image>It is", **image}, GREEDY)[0].outputs[0].text
    first = llama.generate("m", QUESTION, images=[saved(TALL)], options=OPTIONS)
    assert llm.get_tokenizer().added_id("<image>") not in first.context
    second = llama.generate("m", "And?", images=[saved(TALL)], context=first.context, options=OPTIONS)
    token_ids = first.context + llm.chat([user(TALL, "And?")], GREEDY)[0].prompt_token_ids
    assert (
        second.response == llm.generate({"prompt_token_ids": token_ids, **image}, GREEDY)[0].outputs[0].text
    )


@pytest.mark.parametrize(
    ("route", "shape"),
    [
        (CHAT, lambda image: {"type": "image_url", "image_url": {"url": data_url(image)}}),
        (RESPONSES, lambda image: {"type": "input_image", "image_url": data_url(image)}),
        (MESSAGES, as_source),
    ],
    ids=["chat", "responses", "messages"],
)
def test_a_tool_s_image_is_shown_and_a_bad_one_does_not_end_the_chat(url, route, shape):
    def post(body):
        return httpx.post(url + route, json=body | {"max_tokens": 1, "max_output_tokens": 1})

    def prompt_tokens(result):
        usage = post(after_a_call(route, result)).raise_for_status().json()["usage"]
        return usage.get("prompt_tokens") or usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)

    words = {"type": "text", "text": "Here."}
    assert prompt_tokens([words, shape(picture(90, 50, seed=5))]) == prompt_tokens("Here.") + 7 * 9 + 17
    omitted = "Here.\n[image omitted: it is not a PNG, JPEG, WebP or GIF file]"
    assert prompt_tokens([words, shape(b"<svg/>")]) == prompt_tokens(omitted)
    refusal = post({"input" if route == RESPONSES else "messages": [user("A", shape(b"<svg/>"))]})
    assert refusal.status_code == 400 and "[0].content[1] (" in refusal.json()["error"]["message"]


def test_a_batch_file(expected, tmp_path):
    bodies = [
        {"messages": [user(image, QUESTION)], "temperature": 0, "max_tokens": TOKENS}
        for image in (WIDE, b"?")
    ]
    lines = [json.dumps({"custom_id": index, "url": CHAT, "body": body}) for index, body in enumerate(bodies)]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    livepath(
        "generate",
        tower_folder("smolvlm"),
        "-i",
        tmp_path / "in.jsonl",
        "-o",
        tmp_path / "out.jsonl",
        "--threads=1",
    )
    good, bad = (json.loads(line)["response"] for line in (tmp_path / "out.jsonl").read_text().splitlines())
    assert (good["body"]["choices"][0]["message"]["content"], bad["status_code"]) == (expected[0], 400)


def test_the_terminal_attaches_a_file(expected, tmp_path):
    from click.testing import CliRunner

    from livepath.cli.chat import _CONTROL_CHARACTERS, chat

    WIDE.save(tmp_path / "my photo.png")
    WIDE.save(tmp_path / "a.bmp")
    files = [f"{tmp_path}/none.png", f"'{tmp_path}/my photo.png'", f"{tmp_path}/a.bmp"]
    lines = "".join(f"/image {file}\n" for file in files) + f"{QUESTION}\n"
    flags = [str(tower_folder("smolvlm")), "--temperature=0", f"--max-tokens={TOKENS}", "--threads=1"]
    result = CliRunner().invoke(chat, flags, input=lines)
    assert result.stdout == _CONTROL_CHARACTERS.sub("", expected[0]) + "\n"
    assert "none.png: No such file" in result.stderr and "a.bmp: it is not a PNG" in result.stderr


def test_the_chat_page_attaches_keeps_and_sends_images(browser, url):  # noqa: F811
    files = [
        ("a.png", saved(WIDE)),
        ("large.png", saved(picture(1800, 200))),
        ("gone.png", saved(TALL)),
        ("b.png", b"?"),
    ]
    with visiting(browser, url) as page:
        click(page, "Settings")
        page.get_by_label("Most tokens").fill("4")
        with page.expect_file_chooser() as chooser:
            click(page, "Attach images")
        chooser.value.set_files(
            [{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files]
        )
        expect(page.get_by_role("alert")).to_contain_text("b.png is not an image")
        click(page, "Remove this image")
        page.get_by_label("Message").fill(QUESTION)
        with asking(page) as contents:
            page.keyboard.press("Enter")
        ((small, large, text),) = contents
        assert (small, text) == tuple(user(WIDE, QUESTION)["content"])
        assert large["image_url"]["url"].startswith("data:image/jpeg")
        expect(page.locator(".stats")).to_contain_text("4 tokens")
        page.reload()
        expect(page.get_by_role("log").get_by_role("img")).to_have_count(2)
        expect(page.get_by_role("button", name="Attach images")).to_be_visible()
        with asking(page) as again:
            click(page, "Retry")
        assert again == contents
