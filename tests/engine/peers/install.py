"""Installs conda-forge's llama.cpp into the user's cache, with a program that prints its logits."""

import subprocess
from functools import cache
from pathlib import Path

BUILD = 9222


@cache
def llama_cpp_folder():
    folder = Path.home() / f".cache/livepath-bench/llama.cpp-{BUILD}"
    if not (folder / "include/llama.h").exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", folder, "--channel", "conda-forge"]
        subprocess.run([*create, f"llama.cpp={BUILD}=cpu*"], check=True)
    source, program = Path(__file__).with_name("llama_logits.cpp"), folder / "bin/llama-logits"
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        link = [f"-L{folder}/lib", "-lllama", f"-Wl,-rpath,{folder}/lib"]
        subprocess.run(["c++", "-O1", f"-I{folder}/include", source, *link, "-o", program], check=True)
    return folder
