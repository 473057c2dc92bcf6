"""The mutant is what runs, and the user's tree and processes are left as they were."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from livepath_audit.mutation import copying
from tests.audit.mutation.conftest import AUDIT, PYTHON, THE_CALL, VERIFY, commit, is_running, snapshot

FINDER = """
import sys
from importlib.util import spec_from_file_location


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "shop":
            return spec_from_file_location(name, {!r})


sys.meta_path.insert(0, Finder)
"""


@pytest.fixture
def site_packages(shop):
    """The package moves under src/, and a virtual environment inside the tree must find it there."""
    (shop.root / "src").mkdir()
    (shop.root / "shop").rename(shop.root / "src/shop")
    venv.create(shop.root / ".venv", symlinks=True)
    return Path(sysconfig.get_path("purelib", "venv", {"base": shop.root / ".venv"}))


def outcome_in_venv(mutate, command=".venv/bin/python verify.py"):
    return mutate("--call", "src/shop/orders.py:5", command=command)["outcome"]


def test_an_editable_install_by_path_is_redirected(shop, site_packages, mutate):
    (site_packages / "shop.pth").write_text(f"{shop.root}/src\n")
    assert outcome_in_venv(mutate) == "red"
    assert outcome_in_venv(mutate, "PYTHONPATH=tests .venv/bin/python verify.py") == "red"
    assert outcome_in_venv(mutate, ".venv/bin/python -I -B verify.py") == "not-loaded"


def test_an_editable_install_by_finder_is_redirected(shop, site_packages, mutate):
    (site_packages / "finder.py").write_text(FINDER.format(f"{shop.root}/src/shop/__init__.py"))
    (site_packages / "shop.pth").write_text("import finder\n")
    assert outcome_in_venv(mutate) == "red"


def test_paths_into_the_original_are_redirected(shop, site_packages, mutate, monkeypatch):
    original = f"{shop.root}/src"
    shop.write({"inserts.py": f"import sys\nsys.path.insert(0, {original!r})\nimport verify\n"})
    assert outcome_in_venv(mutate, f"cd {shop.root} && PYTHONPATH={original} {VERIFY}") == "red"
    assert outcome_in_venv(mutate, f"{PYTHON} inserts.py") == "red"
    monkeypatch.setenv("PYTHONPATH", original)
    assert outcome_in_venv(mutate) == "red"


def test_an_installed_copy_is_not_loaded(shop, site_packages, mutate):
    shutil.copytree(shop.root / "src/shop", site_packages / "shop")
    result = mutate("--call", "src/shop/orders.py:5", command=".venv/bin/python verify.py")
    assert (result["outcome"], result["loaded"]) == ("not-loaded", False)
    assert "site-packages/shop/" in result["message"]


def test_what_the_build_installs_wins_and_stays_out_of_the_environment(shop, site_packages, mutate):
    shutil.copytree(shop.root / "src/shop", site_packages / "shop")
    install = 'mkdir -p "$PIP_TARGET" && cp -r src/shop "$PIP_TARGET"'
    result = mutate(
        "--call", "src/shop/orders.py:5", "--build", install, command=".venv/bin/python verify.py"
    )
    assert result["outcome"] == "red"


def test_stale_bytecode_is_not_used(shop, mutate):
    stale = [PYTHON, "-m", "compileall", "-q", "--invalidation-mode", "unchecked-hash", "shop"]
    subprocess.run(stale, check=True)
    same_size = ("--replace", "shop/rules.py:2", ">", "<")
    assert mutate(*same_size, "--build", " ".join(stale), command=VERIFY)["outcome"] == "red"


@pytest.mark.parametrize(("argument", "ran"), [("go", True), ("stay", False)])
@pytest.mark.parametrize("flags", ["", "-I"])
def test_a_script_is_proved_by_a_probe(shop, mutate, flags, argument, ran):
    shop.write({"tool.py": '"""Doc."""\nimport sys\nif sys.argv[1] == "go":\n    print("hello")\n'})
    result = mutate("--call", "tool.py:4", command=f"{PYTHON} {flags} tool.py {argument}")
    assert (result["outcome"], result["loaded"], result["line_ran"]) == ("green", True, ran)


def test_a_data_file_is_proved_by_spoiling_it(shop, mutate):
    shop.write({"limits.json": '{"most": 3, "note": "a"}'})
    reads = f"""{PYTHON} -c 'import json; assert json.load(open("limits.json"))["most"] == 3'"""
    assert mutate("--replace", "limits.json:1", "3", "4", command=reads)["outcome"] == "red"
    assert mutate("--replace", "limits.json:1", "a", "b", command=reads)["outcome"] == "green"
    assert mutate("--replace", "limits.json:1", "3", "4", command=VERIFY)["outcome"] == "not-loaded"


def test_each_run_starts_from_the_same_files(shop, mutate):
    (shop.root / "link").symlink_to(shop.root / "data.txt")
    shop.write({"data.txt": "one"})
    spoils = "mkdir made && touch made/file && grep -qx one link && echo two > link && rm tests/test_rule.py"
    assert mutate(*THE_CALL, command=f"{spoils} && {PYTHON} -c 'import shop.orders'")["outcome"] == "green"


def test_uncommitted_and_ignored_work_is_tested_from_a_subfolder(shop, mutate, monkeypatch):
    shop.write({".gitignore": "secret.txt\n"})
    commit()
    shop.write({"secret.txt": "", "tests/new.py": (shop.root / "verify.py").read_text()})
    monkeypatch.chdir("tests")
    command = f"test -f ../secret.txt && git add . && git log -1 && PYTHONPATH=.. {PYTHON} new.py"
    assert mutate("--call", "../shop/orders.py:5", command=command)["outcome"] == "red"


def test_a_tree_too_large_to_copy_is_refused_until_it_is_linked(shop, mutate, monkeypatch):
    monkeypatch.setattr(copying, "MOST_BYTES", 10_000)
    shop.write({"weights/big.bin": b"x" * 20_000})
    done = shop.run("mutate", *THE_CALL, "--", VERIFY)
    assert (done.exit_code, "largest part is weights" in done.stderr) == (3, True)
    shop.write({".agents/audit.toml": 'scratch-links = ["weights"]\n'})
    assert mutate(*THE_CALL, command=f"test -s weights/big.bin && {VERIFY}")["outcome"] == "red"


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def daemon(pid_file):
    """Starts a process that leaves its session and its parent."""
    escape = "os.setsid(); " if sys.platform == "linux" else ""
    code = f"import os, time; {escape}print(os.getpid(), flush=True); time.sleep(60)"
    return f"({PYTHON} -c '{code}' > {pid_file} &); until test -s {pid_file}; do sleep 0.01; done"


def test_children_end_with_the_run(shop, mutate, tmp_path):
    assert (
        mutate(*THE_CALL, command=f"rm -f {tmp_path}/pid; {daemon(tmp_path / 'pid')}; {VERIFY}")["outcome"]
        == "red"
    )
    assert not is_running(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=str)
def test_a_killed_audit_leaves_nothing_behind(shop, tmp_path, stop):
    before, pid_file, temporary = snapshot(shop.root), tmp_path / "pid", tmp_path / "temporary"
    temporary.mkdir()
    hangs_on_the_mutant = f"{VERIFY} || {{ {daemon(pid_file)}; sleep 60; }}"
    command = [*AUDIT, "mutate", *THE_CALL, "--timeout", "60", "--", hangs_on_the_mutant]
    default_interrupt = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(
        command, env=environment, start_new_session=True, preexec_fn=default_interrupt
    ) as audit:
        wait_for(lambda: pid_file.exists() and pid_file.read_text().endswith("\n"))
        assert any(temporary.iterdir())
        os.killpg(audit.pid, stop)
    wait_for(lambda: not is_running(int(pid_file.read_text())) and not any(temporary.iterdir()))
    assert snapshot(shop.root) == before


INSTALL = (
    "import sysconfig, pathlib; pathlib.Path(sysconfig.get_path('purelib'), 'shop.pth').write_text('{}')"
)


@pytest.mark.parametrize("place", ["inside", "linked", "active"])
def test_what_a_command_installs_stays_out_of_the_environment(shop, mutate, tmp_path, monkeypatch, place):
    environment = shop.root / ".venv" if place == "inside" else tmp_path / "outside"
    venv.create(environment, symlinks=True)
    if place == "linked":
        (shop.root / ".venv").symlink_to(environment)
    monkeypatch.setenv("PATH", f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}")
    python, before = "python" if place == "active" else ".venv/bin/python", snapshot(environment)
    command = f'{python} -c "{INSTALL.format("$PWD")}" && cp verify.py tests && {python} tests/verify.py'
    assert mutate(*THE_CALL, command=command)["outcome"] == "red"
    assert snapshot(environment) == before


def test_pip_installs_elsewhere_from_an_environment_that_has_no_shadow(shop, mutate, tmp_path):
    environment, wheel = tmp_path / "outside", tmp_path / "extra-1-py3-none-any.whl"
    venv.create(environment, symlinks=True)
    Path(sysconfig.get_path("purelib", "venv", {"base": environment}), "pip.pth").write_text(
        str(Path(find_spec("pip").origin).parents[1])
    )
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("extra.py", "")
        archive.writestr("extra-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: extra\nVersion: 1\n")
        archive.writestr("extra-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("extra-1.dist-info/RECORD", "")
    python, before = f"{environment}/bin/python", snapshot(environment)
    install = f"{python} -m pip install -q --no-index {wheel}"
    shop.write({"test.sh": f"{python} -c 'import extra' || {install}\n{python} -c 'import extra, verify'\n"})
    assert mutate(*THE_CALL, command="sh test.sh")["outcome"] == "red"
    assert snapshot(environment) == before


@pytest.mark.parametrize("way", ["config", "variable", "link"])
def test_cargo_builds_in_the_copy(repo, mutate, tmp_path, monkeypatch, way):
    (shared := tmp_path / "shared").mkdir()
    crate = "fn check() {}\npub fn place() {\n    check();\n}\n#[test]\nfn it() { place() }\n"
    repo.write({"Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\n', "src/lib.rs": crate})
    if way == "config":
        repo.write({".cargo/config.toml": f'[build]\ntarget-dir = "{shared}"\n'})
    elif way == "variable":
        monkeypatch.setenv("CARGO_BUILD_TARGET_DIR", str(shared))
    else:
        (repo.root / "target").symlink_to(shared)
    assert mutate("--call", "src/lib.rs:3", command="cargo test --lib absent")["outcome"] == "vacuous"
    assert snapshot(shared) == {}


def test_a_temporary_folder_inside_the_project(shop, mutate, monkeypatch):
    (shop.root / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(shop.root / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    assert mutate(*THE_CALL, command=f"mktemp && {VERIFY}")["outcome"] == "red"


def test_a_test_cannot_write_in_the_tree_by_its_full_path(shop, mutate):
    shop.write({"dev.db": "precious", ".env": f"sqlite:///{shop.root}/dev.db"})
    shop.write({"by_setting.py": "open(open('.env').read()[10:], 'w').write('wiped')\nimport verify\n"})
    shop.write({"by_name.py": f"open({str(shop.root / 'dev.db')!r}, 'w').write('wiped')\nimport verify\n"})
    assert mutate(*THE_CALL, command=f"{PYTHON} by_setting.py")["outcome"] == "red"
    assert mutate(*THE_CALL, command=f"{PYTHON} by_name.py")["outcome"] == "baseline-red"
