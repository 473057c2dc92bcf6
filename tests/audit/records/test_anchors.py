import pytest

from tests.audit.records.support import CODE, SETTINGS, SPEC, check, found, messages, part, rules

GOOD = [
    "`src/kv/pool.cpp::Pool::Evict`",
    "`src/kv/pool.cpp::kv::Pool::Evict(int)`",
    "`pool.h::free_`",
    "`pool.h::Pool`",
    "`app/cache.py::evict`",
    "`app/cache.py::Cache.trim`",
    "`app/cache.py::Cache::trim()`",
    "`app/cache.py::LIMIT`",
    "`app\\cache.py::trim`",
    "`src/ring.rs::Ring::turn`",
    "`pool.cpp:5`",
    "`pool.cpp:5-8`",
    "`pool.cpp:1,5-8`",
    "[pool](../../src/kv/pool.cpp#L5-L8)",
    "[pool](../../src/kv/pool.cpp)",
    "[folder](../../src/kv/)",
    "`pool.cpp:6` (`Evict`)",
    "`pool.cpp:4` (`Evict`)",
    "`pool.cpp:7` (`Refill`)",
    "`Evict` (`pool.cpp:5-8`)",
]
BAD = {
    "`src/kv/pool.cpp::Pool::Shrink`": "does not define",
    "`src/kv/pool.cpp::Foreign`": "does not define",
    "`src/kv/pool.cpp::Heap::Evict`": "did you mean kv.Pool.Evict?",
    "`app/cache.py::getcwd`": "does not define",
    "`app/cache.py::vanished`": "does not define",
    "`app/cache.py::Cache.evict`": "does not define",
    "`src/ring.rs::Ring::spin`": "does not define",
    "`app/gone.py::evict`": "does not exist",
    "`app/old/cache.py::evict`": "did it move to app/cache.py?",
    "`pool.cpp:88`": "not within the 12 lines",
    "`pool.cpp:1,5-80`": "not within the 12 lines",
    "`pool.cpp:8-5`": "not within the 12 lines",
    "`pool.cpp:5` and `:120-124`": "`pool.cpp:120-124`",
    "`pool.cpp::Pool::Evict` and `::Drain`": "`pool.cpp::Drain`",
    "`pool.cpp:10` (`Evict`)": "misses Evict, which is on lines 5-8",
    "`pool.cpp:11` (`Shrink`)": "does not define",
    "`Evict` (`pool.cpp:10`)": "misses Evict",
    "[pool](../../src/kv/pool.cpp#L88-L97)": "not within the 12 lines",
    "[`Evict`](../../src/kv/pool.cpp#L10)": "misses Evict",
    "[pool](../../src/kv/heap.cpp)": "does not exist",
}


def cite(repo, citations, path=SPEC):
    return check(repo.write({**CODE, path: "\n".join(f"- {each}" for each in citations)}), "anchors")


def test_every_form_resolves_and_is_counted(repo):
    report = cite(repo, [*GOOD, "`pool.cpp:5`, `:6-7`", "`pool.cpp::Evict`, `::Refill`"])
    assert report["findings"] == []
    assert part(report, "anchors")["checked"] == len(GOOD) + 4


def test_a_call_an_import_or_a_comment_defines_nothing(repo):
    report = cite(repo, BAD)
    assert [each["line"] for each in report["findings"]] == list(range(1, len(BAD) + 1))
    for each, expected in zip(report["findings"], BAD.values(), strict=True):
        assert expected in each["message"]


def test_an_insertion_above_a_line_anchor_is_noticed(repo):
    assert cite(repo, ["`app/cache.py:8` (`evict`)"])["findings"] == []
    file = repo.root / "app/cache.py"
    file.write_text("import sys\n" * 3 + file.read_text())
    assert "which is on lines 11-12" in messages(check(repo, "anchors"))


def test_things_that_only_look_like_anchors(repo):
    others = ["`localhost:8080`", "`example.com:443`", "`torch.ops::add`", "`std::vector`", "`::abs`"]
    report = cite(repo, [GOOD[0], *others, "~~`app/gone.py::f`~~", "[web](https://example.com/a.py#L4)"])
    assert (report["findings"], part(report, "anchors")["checked"]) == ([], 1)


def test_any_file_of_an_ambiguous_name_will_do(repo):
    assert cite(repo.write({"lib/cache.py": "def warm(): pass"}), ["`cache.py::warm`"])["findings"] == []


def test_other_documents_answer_only_for_files_that_exist(repo):
    report = cite(repo, ["`made/up.py::example`", "`app/cache.py::gone`"], "docs/guide.md")
    assert found(report) == [("stale-anchor", "docs/guide.md", 2)]


def test_source_files_are_read_when_listed(repo):
    repo.write({SETTINGS: 'records = ["*.py"]', "app/use.py": "x = 1\n# As in `app/cache.py::gone`.\n"})
    assert found(check(repo.write(CODE), "anchors")) == [("stale-anchor", "app/use.py", 2)]


def test_archives_and_logs_that_may_only_grow_are_left_out_and_counted(repo):
    old = dict.fromkeys((".agents/completed/old.md", ".agents/log.md"), "`app/cache.py::gone`")
    report = cite(repo.write({**old, SETTINGS: 'append-only = [".agents/log.md"]'}), GOOD[:1])
    assert report["findings"] == []
    assert "archived files left out: 2" in part(report, "anchors")["notes"]


def test_anchors_into_another_project_are_counted_and_not_passed(repo):
    report = cite(
        repo, [GOOD[0], "`vllm/cache.py::fill`", "upstream `app/cache.py:900`", "`x.py:3` @ `9f3c2ab`"]
    )
    assert (report["findings"], part(report, "anchors")["checked"]) == ([], 1)
    assert part(report, "anchors")["notes"][0].endswith("would check: 3")


def test_with_upstream_paths_every_other_path_is_ours(repo):
    repo.write({SETTINGS: 'upstream-paths = ["vllm/"]'})
    assert found(cite(repo, ["`vllm/a.py::fill`", "`lib/a.py::fill`"])) == [("stale-anchor", SPEC, 2)]


@pytest.mark.parametrize(("least", "status"), [(1, 0), (2, 3)])
def test_too_few_anchors_is_no_pass(repo, least, status):
    repo.write({**CODE, SPEC: GOOD[0], SETTINGS: f"min-anchors = {least}"})
    assert repo.run("check", "--only", "anchors").exit_code == status


def test_a_file_that_does_not_parse_is_skipped_and_not_blamed_on_the_anchor(repo):
    report = cite(repo.write({"app/bad.py": "def f(:\n"}), [GOOD[0], "`app/bad.py::f`"])
    assert report["findings"] == []
    assert [each["path"] for each in report["skipped"]] == ["app/bad.py"]


@pytest.mark.parametrize(("line", "is_good"), [("y = 8 // evict()", True), ("y = 8  #evict()", False)])
def test_a_cited_line_must_use_the_name_outside_its_comments(repo, line, is_good):
    files = {
        "app/cache.py": f"def evict():\n    return 2\n\n\n{line}\n",
        SPEC: "`app/cache.py:5` (`evict`)\n",
    }
    assert rules(check(repo.write(files), "anchors")) == ([] if is_good else ["stale-anchor"])
