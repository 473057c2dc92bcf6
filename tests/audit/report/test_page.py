"""The HTML report, in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.audit.report.test_formats import HOSTILE, TREE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
# Production reaches one guard only by matching a name.
CLI = """
    import library

    class Door:
        def lock(self, key):
            assert key

    def main():
        library.take(Door()).lock(1)
"""


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")
def test_the_page_says_what_to_do_and_keeps_its_view(repo, tmp_path):
    repo.app(CLI, TREE).run("reachability", "--format", "html", "-o", str(file := tmp_path / "audit.html"))
    terminal = repo.run("reachability").stdout
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        page = browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.goto(file.as_uri())
        expect(page.locator("#views [aria-pressed=true]")).to_contain_text("Findings")
        expect(page.locator("#legend")).to_contain_text("Tests or examples reach it")

        page.locator("#map button[title^='lib.cpp: 3 test-only']").click()
        finding = page.locator(".finding", has_text="unreached-code")
        expect(finding).to_contain_text("only test code calls it")
        expect(finding.locator(".source")).to_contain_text('throw Error{"</script>"}')
        finding.get_by_role("button", name="Copy").first.click()
        assert page.evaluate("navigator.clipboard.readText()") == "audit why lib.cpp:1"
        page.get_by_role("button", name="the whole tree").click()
        expect(page.locator("#rows")).to_contain_text(f"audit why '{HOSTILE}:1'")

        page.get_by_role("button", name="Guards").click()
        counts = [each.split()[::-1] for each in page.locator("#verdicts button").all_inner_texts()]
        line = next(each for each in terminal.splitlines() if " guards: " in each)
        assert ["1", "unproven"] in counts
        assert all(" ".join(each) in line for each in counts)

        page.get_by_role("button", name="Findings").click()
        page.fill("#search", "checked")
        expect(page.locator("#views [aria-pressed=true]")).to_have_text("Guards 1")
        page.locator("#verdicts .test-only").click()
        page.reload()
        expect(page.locator("#search")).to_have_value("checked")
        expect(page.locator("#count")).to_have_text("0 of 4 guards.")
    assert problems == []
