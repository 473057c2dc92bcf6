"""`livepath generate`, on a model whose output is known."""

import json

import pytest
from click.testing import CliRunner

from livepath.cli.main import main
from tests.engine.probes import run
from tests.engine.server.scripted import save_scripted
from tests.engine.server.talking import ROUTES, saying

CHAT, COMPLETIONS, RESPONSES, MESSAGES = ROUTES


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    return save_scripted(tmp_path_factory.mktemp("scripted"))


def line(custom_id, url, text, tokens=9, **fields):
    entry = {
        "custom_id": custom_id,
        "method": "POST",
        "url": url,
        "body": saying(url, text, tokens, **fields),
    }
    return json.dumps(entry, ensure_ascii=False)


def generate(*arguments, **options):
    return CliRunner().invoke(main, ["generate", *map(str, arguments), "--threads=1"], **options)


def test_each_line_gives_one_record_in_order(scripted):
    lines = [
        line("slow", COMPLETIONS, "@endless", 40, n=2),
        line("chat", CHAT, "@think", stream=True),
        "",
        '{"custom_id": "cut", "url',
        line("hot", CHAT, "hi", temperature=float("nan")),
        line("nan", COMPLETIONS, "@nan", n=3),
        line("where", "/v1/images", "hi"),
        line("other", CHAT, "hi", model="other"),
        line("huge", CHAT, "a" * 3000),
        line(None, CHAT, "hi"),
        line("twice", RESPONSES, "hi"),
        line("twice", MESSAGES, "hi"),
    ]
    flags = ["--max-num-seqs=2", "--max-request-bytes=2k", "--threads=1"]
    result = run("livepath", "generate", scripted, "-i", "-", *flags, input="\n".join(lines))
    records = [json.loads(each) for each in result.stdout.splitlines()]
    assert [
        (
            each["custom_id"],
            each["response"] and each["response"]["status_code"],
            each["error"] and each["error"]["line"],
        )
        for each in records
    ] == [
        *(("slow", 200, None), ("chat", 200, None), (None, None, 4), ("hot", 400, 5), ("nan", 500, 6)),
        *(("where", None, 7), ("other", 404, 8), (None, None, 9), (None, None, 10)),
        *(("twice", 200, None), ("twice", 200, None)),
    ]
    slow, chat, response, message = (each["response"]["body"] for each in records if not each["error"])
    assert [choice["text"] for choice in slow["choices"]] == [" again" * 40] * 2
    assert chat["choices"][0]["message"]["content"] == "It is 42."
    assert response["output"][0]["content"][0]["text"] == message["content"][0]["text"] == "Hello there."
    assert (result.returncode, "11/11" in result.stderr) == (0, True)
    assert "4 of 11 requests succeeded. Line 4: The line is not valid JSON" in result.stderr


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r"), ("utf-8", "\n \n")]
)
def test_a_file_as_people_save_it(scripted, tmp_path, encoding, newline):
    source, results = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    texts = ["café", "naïve…"]
    source.write_bytes(
        newline.join(line(text, COMPLETIONS, text, echo=True) for text in texts).encode(encoding)
    )
    assert generate(scripted, "-i", source, "-o", results).exit_code == 0
    records = map(json.loads, results.read_text().splitlines())
    assert [(each["custom_id"], each["response"]["body"]["choices"][0]["text"]) for each in records] == [
        (text, f"{text}Hello there.") for text in texts
    ]


def test_a_url_as_other_services_spell_it(scripted):
    lines = [line(url, url, "hi") for url in ("/chat/completions", f"{CHAT}/", f"{MESSAGES}?beta=true")]
    assert "3 of 3 requests succeeded" in generate(scripted, "-i", "-", input="\n".join(lines)).stderr


@pytest.mark.parametrize("route", ROUTES)
def test_an_output_limit_is_cut_to_the_context_but_a_prompt_never_is(scripted, route):
    lines = "\n".join([line("long", route, "@endless", 1000), line("over", route, "a" * 64)])
    result = generate(scripted, "-i", "-", "--max-model-len=64", input=lines)
    long, over = (json.loads(each)["response"] for each in result.stdout.splitlines())
    usage = long["body"]["usage"]
    assert (usage.get("total_tokens") or sum(usage.values()), over["status_code"]) == (64, 400)


def test_nothing_is_overwritten_by_a_run_that_cannot_start(tmp_path):
    source, results = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    for file in (source, results):
        file.write_text("kept")
    for output, complaint in (
        (source, "is the input too"),
        (tmp_path / "absent" / "out.jsonl", "folder does not exist"),
        (results, "was not found"),
    ):
        assert complaint in generate(tmp_path / "no-model", "-i", source, "-o", output).stderr
    assert source.read_text() == results.read_text() == "kept"
