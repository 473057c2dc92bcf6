import base64
import hashlib
import json
import re
from html.parser import HTMLParser

import pytest

HOSTILE = "a,b:c %41 <img src=x onerror=alert(1)>.cpp"
TREE = {
    "main.cpp": "void checked(int n) { assert(n); }\nint main(int argc, char**) { checked(argc); }\n",
    "lib.cpp": 'void parity(int n, bool fast = false) {\n  if (n) throw Error{"</script>"};\n}\n',
    HOSTILE: 'void dead(char* s) { assert(s != "</script><!-- [a](b) {0} 100%"); }\n',
    "broken.cpp": b"\0",
    "tests/lib_test.cpp": "TEST(A, B) { parity(1); }\n",
}


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.texts = [], {}
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.elements and data.strip():
            tag, attributes = self.elements[-1]
            self.texts[attributes.get("id", tag)] = data


def rendered(repo, form, *options):
    result = repo.run("reachability", "--format", form, *options)
    assert result.exit_code == 1, result.output
    return result.stdout


@pytest.fixture
def sarif(repo):
    log = json.loads(rendered(repo.write(TREE), "sarif"))
    assert log["version"] == "2.1.0"
    return log["runs"][0]


def test_sarif_has_each_finding_with_its_rule_place_and_chain(sarif):
    result = sarif["results"][3]
    place = result["locations"][0]["physicalLocation"]
    assert (result["ruleId"], result["level"]) == ("unreached-guard", "error")
    assert sarif["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == "unreached-guard"
    assert (place["artifactLocation"]["uri"], place["region"]) == ("lib.cpp", {"startLine": 2})
    steps = result["codeFlows"][0]["threadFlows"][0]["locations"]
    assert [step["location"]["message"]["text"] for step in steps] == ["TEST(A, B)", "parity"]


def test_sarif_escapes_paths_links_and_placeholders(sarif):
    result = sarif["results"][1]
    uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
    assert uri == "a%2Cb%3Ac%20%2541%20%3Cimg%20src%3Dx%20onerror%3Dalert%281%29%3E.cpp"
    assert r"\[a\](b) {{0}}" in result["message"]["text"]


def test_sarif_lists_skipped_files(sarif):
    (note,) = sarif["invocations"][0]["toolExecutionNotifications"]
    assert note["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "broken.cpp"


def test_a_fingerprint_survives_an_edit_above_it(repo, sarif):
    repo.write({"lib.cpp": "// moved\n" + TREE["lib.cpp"]})
    moved = json.loads(rendered(repo, "sarif"))["runs"][0]["results"]
    assert [each["partialFingerprints"] for each in moved] == [
        each["partialFingerprints"] for each in sarif["results"]
    ]


def test_annotations_are_one_escaped_line_each(repo):
    first, second, *warnings, skipped = rendered(repo.write(TREE), "github").splitlines()
    assert [each.startswith("::warning ") for each in warnings] == [True, True]
    assert first.startswith("::error file=a%2Cb%3Ac %2541 <img src=x onerror=alert(1)>.cpp,line=1,title=")
    assert "100%25" in first
    assert second == (
        "::error file=lib.cpp,line=2,title=unreached-guard::the refusal `if (n)` in parity is test-only"
    )
    assert skipped.startswith("::notice file=broken.cpp,title=skipped::")


@pytest.mark.parametrize("form", ["sarif", "github"])
def test_ci_formats_give_paths_from_the_top_of_the_checkout(repo, form):
    repo.write({".git/HEAD": "", **{f"sub/{name}": content for name, content in TREE.items()}})
    assert "sub/lib.cpp" in rendered(repo, form, "sub")


def test_the_page_holds_every_guard_with_its_chain(repo):
    data = json.loads(Page(rendered(repo.write(TREE), "html")).texts["report"])
    strings, guards = data["strings"], data["views"]["Guards"]
    assert [(strings[row["path"]], row["verdict"]) for row in guards] == [
        (HOSTILE, "unreached"),
        ("lib.cpp", "test-only"),
        ("main.cpp", "production"),
    ]
    last = data["hops"][guards[2]["chain"]]
    assert [strings[hop[1]] for hop in (data["hops"][last[0]], last)] == ["main", "checked"]


def test_the_page_loads_nothing_and_the_audited_text_adds_no_element(repo):
    page = Page(rendered(repo.write(TREE), "html"))
    tags = [tag for tag, _ in page.elements]
    assert (tags.count("script"), tags.count("img")) == (2, 0)
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.elements)
    policy = next(a["content"] for _, a in page.elements if "http-equiv" in a)
    digests = [
        base64.b64encode(hashlib.sha256(page.texts[tag].encode()).digest()).decode()
        for tag in ("script", "style")
    ]
    assert policy.startswith("default-src 'none';")
    assert re.findall(r"'sha256-(.*?)'", policy) == digests
