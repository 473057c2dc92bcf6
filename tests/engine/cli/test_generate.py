"""`livepath generate`, on a model whose output is known."""

import json
import signal
import subprocess

import pytest
from click.testing import CliRunner

from livepath.cli.main import main
from tests.engine.probes import eventually, run, starting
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
    assert sorted(tmp_path.iterdir()) == [source, results]


def records_in(file):
    return [json.loads(each) for each in file.read_text().splitlines()]


def interrupt(scripted, source, results, number=signal.SIGKILL, meanwhile=lambda: None):
    """Leaves a journal with the records of `a` and `b`, which finished behind one that does not."""
    lines = [
        line("slow", COMPLETIONS, "@endless", 10**6, n=64),
        line("a", CHAT, "hi"),
        line("b", CHAT, "@fox"),
    ]
    source.write_text("\n".join(lines))
    journal = results.with_name(f"{results.name}.journal")
    with starting("livepath", "generate", scripted, "-i", source, "-o", results, "--threads=1") as (
        process,
        _,
    ):
        eventually(lambda: journal.exists() and journal.read_text().count("\n") == 2)
        meanwhile()
        process.send_signal(number)
        assert process.wait(60) != 0
    source.write_text("\n".join([line("slow", COMPLETIONS, "@endless", 3), *reversed(lines[1:])]))
    return journal


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP], ids=lambda each: each.name)
def test_a_killed_run_keeps_the_old_results_and_resumes(scripted, tmp_path, number):
    source, results = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    results.write_text("old")
    results.chmod(0o600)

    def second_run_is_refused():
        assert "Another run is writing" in generate(scripted, "-i", source, "-o", results).stderr

    journal = interrupt(scripted, source, results, number, second_run_is_refused)
    assert (results.read_text(), journal.stat().st_mode & 0o777) == ("old", 0o600)
    finished = {each["custom_id"]: each for each in records_in(journal)}
    with journal.open("a") as file:
        file.write('{"id": "batch_req_torn", "cus')
    result = generate(scripted, "-i", source, "-o", results, "--max-num-seqs=2")
    assert result.exit_code == 0 and "2 of 3 requests are answered" in result.stderr
    slow, *reused = records_in(results)
    assert slow["response"]["body"]["choices"][0]["text"] == " again" * 3
    assert reused == [finished["b"], finished["a"]]
    assert sorted(tmp_path.iterdir()) == [source, results] and results.stat().st_mode & 0o777 == 0o600


def journal_of(results):
    """As if the run that wrote these results had been killed at its very end."""
    return records_in(results.rename(results.with_name(f"{results.name}.journal")))


def test_records_of_other_settings_or_weights_are_not_reused(tmp_path_factory, tmp_path):
    model = save_scripted(tmp_path_factory.mktemp("retrained"))
    results = tmp_path / "out.jsonl"

    def answer(*flags):
        assert generate(model, "-i", "-", "-o", results, *flags, input=line("a", CHAT, "hi")).exit_code == 0
        return journal_of(results)[0]["response"]

    first = answer()
    assert answer() == first
    second = answer("--dtype=float32")
    (model / "model.safetensors").touch()
    assert first != second != answer("--dtype=float32")


def test_a_resumed_run_does_not_repeat_the_samples_of_the_first(scripted, tmp_path):
    results, request = tmp_path / "out.jsonl", line("a", COMPLETIONS, "hi", temperature=1000)
    for copies in (1, 2):
        assert generate(scripted, "-i", "-", "-o", results, input=f"{request}\n" * copies).exit_code == 0
        texts = [each["response"]["body"]["choices"][0]["text"] for each in journal_of(results)]
    assert len(set(texts)) == 2


def test_a_pipe_gets_the_finished_records_on_a_hang_up(scripted, tmp_path):
    source = tmp_path / "in.jsonl"
    slow = line("slow", COMPLETIONS, "@endless", 10**6, n=64)
    source.write_text("\n".join([line("a", CHAT, "@endless", 20), slow, line("b", CHAT, "hi")]))
    command = ("livepath", "generate", scripted, "-i", source, "--threads=1")
    with starting(*command, stdout=subprocess.PIPE) as (process, _):
        first = process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        assert [json.loads(each)["custom_id"] for each in (first, *process.stdout)] == ["a", "b"]


def test_a_run_in_which_nothing_succeeds_fails(scripted, tmp_path):
    source, results = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text(line("a", CHAT, "hi", top_p=7))
    result = generate(scripted, "-i", source, "-o", results)
    assert result.exit_code == 1 and "0 of 1 requests succeeded. Line 1: top_p" in result.stderr
    assert records_in(results)[0]["response"]["status_code"] == 400
    results.write_text("old")
    assert generate(scripted, "-i", source, "-o", results).exit_code == 1
    source.write_text("\n")
    assert "no requests" in generate(scripted, "-i", source, "-o", results).stderr
    assert results.read_text() == "old"
