import json
import os
import subprocess
import sys

import pytest

PYTHON = sys.executable
PYTEST = f"{PYTHON} -m pytest -q"
AUDIT = [PYTHON, "-m", "livepath_audit"]

SHOP = {
    "shop/__init__.py": "",
    "shop/rules.py": """
        def check_stock(wanted, stock):
            if wanted > stock:
                raise ValueError("out of stock")
        """,
    "shop/orders.py": """
        from shop.rules import check_stock


        def place(wanted, stock):
            check_stock(wanted, stock)
            return stock - wanted
        """,
    "tests/test_rule.py": """
        import pytest

        from shop.orders import place
        from shop.rules import check_stock


        def test_both_sides():
            check_stock(1, 1)
            with pytest.raises(ValueError):
                check_stock(2, 1)


        def test_arithmetic():
            assert place(1, 3) == 2
        """,
    "tests/test_wiring.py": """
        import pytest

        from shop.orders import place


        def test_refusal():
            with pytest.raises(ValueError):
                place(2, 1)
        """,
    # The same check with no test runner, which starts faster.
    "verify.py": """
        from shop.orders import place

        try:
            place(2, 1)
        except ValueError:
            pass
        else:
            raise SystemExit(1)
        """,
}
THE_CALL = ("--call", "shop/orders.py:5")
VERIFY = f"{PYTHON} verify.py"
EXITS = {"red": 0, "timeout": 0, "green": 1, "control-red": 1}


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def commit():
    git("init", "--quiet")
    git("add", "--all")
    git("commit", "--quiet", "--message", "Add the shop")


@pytest.fixture
def shop(repo, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return repo.write(SHOP)


@pytest.fixture
def mutate(repo):
    """Runs one mutation, and checks its exit status and that the tree is as it was."""

    def mutate(*arguments, command):
        before = snapshot(repo.root)
        done = repo.run("mutate", "--format", "json", *arguments, "--", command)
        assert done.exit_code != 2, done.output
        (result,) = json.loads(done.stdout)["results"]
        assert done.exit_code == EXITS.get(result["outcome"], 3)
        assert snapshot(repo.root) == before
        return result

    return mutate


def results(shop, *arguments, exit_code=0):
    done = shop.run("mutate", "--format", "json", *arguments)
    assert done.exit_code == exit_code, done.output
    return json.loads(done.stdout)["results"]


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
