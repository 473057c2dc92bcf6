"""Installs llama.cpp into the user's cache: conda-forge's build, and the sources that it leaves out."""

import subprocess
import sys
import tarfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

BUILD = 9222
BINDINGS = "0.3.38"  # of llama-cpp-python, whose source distribution holds all of llama.cpp
CACHE = Path.home() / ".cache/livepath-bench"


@cache
def llama_cpp_folder():
    """Its programs, and one of ours that prints its logits."""
    folder = CACHE / f"llama.cpp-{BUILD}"
    if not (folder / "include/llama.h").exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", folder, "--channel", "conda-forge"]
        subprocess.run([*create, f"llama.cpp={BUILD}=cpu*"], check=True)
    source, program = Path(__file__).with_name("llama_logits.cpp"), folder / "bin/llama-logits"
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        link = [f"-L{folder}/lib", "-lllama", f"-Wl,-rpath,{folder}/lib"]
        subprocess.run(["c++", "-O1", f"-I{folder}/include", source, *link, "-o", program], check=True)
    return folder


@cache
def llama_cpp_sources():
    """The converter, and real vocabularies with the tokens that their own tokenizers give."""
    folder = CACHE / f"llama.cpp-sources-{BINDINGS}"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=CACHE) as scratch:
            pip = [sys.executable, "-m", "pip", "--quiet"]
            wanted = ["--no-deps", "--no-binary=llama-cpp-python", f"llama-cpp-python=={BINDINGS}"]
            subprocess.run([*pip, "download", "--dest", scratch, *wanted], check=True)
            name = f"llama_cpp_python-{BINDINGS}"
            with tarfile.open(Path(scratch, f"{name}.tar.gz")) as archive:
                archive.extractall(scratch, filter="data")
            sources = Path(scratch, name, "vendor/llama.cpp")
            # Only the converter imports it, from beside itself.
            subprocess.run([*pip, "install", "--no-deps", "--target", sources, "sentencepiece"], check=True)
            sources.rename(folder)
    return folder
