"""How the cost of `audit reachability` grows with a C++ or Rust program, on generated shapes."""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import click

Files = dict[str, str]
# The cost of a line may grow by this much when the program is four times as large. Quadratic would be 4.
_MOST_GROWTH = 1.6


def _each(count: int, template: str) -> str:
    """The template once for each `i`, which may also mention the `next` one."""
    return "".join(template.format(i=i, next=(i + 1) % count) + "\n" for i in range(count))


_RUST_FUNCTION = "pub fn f{i}(x: i32) -> Option<i32> {{ if x == {i} {{ panic!(); }} Some(x) }}"
_CPP_FUNCTION = "int f{i}(int x) {{ if (x == {i}) throw 1; return x; }}"


def _crate(count: int, root: str, module: str = "", body: str = "f{i}(x);", last: str | None = None) -> Files:
    """`module` starts each of the files `m0.rs`, `m1.rs` and so on, if it is given."""
    files = {"Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n'}
    for i in range(count if module else 0):
        start = last if last is not None and i == count - 1 else module
        files[f"src/m{i}.rs"] = f"{start}\n{_RUST_FUNCTION}\n".format(i=i, next=(i + 1) % count)
        root += f"mod m{i};\n"
    main = f"fn main() {{\nlet x = std::process::id() as i32;\n{_each(count, body)}}}\n"
    return files | {"src/main.rs": root + main}


def _program(count: int, before: str, body: str = "f{i}(x);", others: dict[str, str] | None = None) -> Files:
    """Each of `others` is written once for each `i`."""
    files = {
        name.format(i=i): code.format(i=i, next=(i + 1) % count)
        for name, code in (others or {}).items()
        for i in range(count)
    }
    return files | {"main.cpp": f"{before}\nint main() {{\nint x = getchar();\n{_each(count, body)}}}\n"}


# In each, `main` reaches every function `f0`, `f1` and so on.
SHAPES: dict[str, Callable[[int], Files]] = {
    "rust-glob-star": lambda n: _crate(n, _each(n, "pub use m{i}::*;"), "use crate::*;"),
    "rust-glob-chain": lambda n: _crate(n, "use m0::*;\n", "pub use crate::m{next}::*;", last=""),
    "rust-glob-cycle": lambda n: _crate(n, "use m0::*;\n", "pub use crate::m{next}::*;"),
    "rust-glob-and-named": lambda n: _crate(
        n,
        _each(n, "pub use m{i}::*;"),
        "use crate::f{next};\nuse crate::Shared;\nfn take(_: Shared) {{}}",
        last="pub struct Shared;",
    ),
    "rust-one-file": lambda n: _crate(n, _each(n, _RUST_FUNCTION)),
    "rust-trait": lambda n: _crate(
        n,
        "trait Run { fn run(&self, x: i32); }\nfn call(each: &dyn Run, x: i32) { each.run(x); }\n"
        + _each(
            n, _RUST_FUNCTION + "\nstruct S{i};\nimpl Run for S{i} {{ fn run(&self, x: i32) {{ f{i}(x); }} }}"
        ),
        body="call(&S{i}, x);",
    ),
    "cpp-one-header": lambda n: (
        {"all.h": _each(n, "int f{i}(int x);")}
        | _program(n, '#include "all.h"', others={"m{i}.cpp": f'#include "all.h"\n{_CPP_FUNCTION}\n'})
    ),
    "cpp-umbrella-header": lambda n: (
        {"all.h": _each(n, '#include "m{i}.h"')}
        | _program(
            n,
            '#include "all.h"',
            others={"m{i}.h": "int f{i}(int x);\n", "m{i}.cpp": f'#include "all.h"\n{_CPP_FUNCTION}\n'},
        )
    ),
    "cpp-include-cycle": lambda n: _program(
        n, '#include "m0.h"', others={"m{i}.h": f'#pragma once\n#include "m{{next}}.h"\n{_CPP_FUNCTION}\n'}
    ),
    "cpp-using-star": lambda n: _program(
        n, _each(n, f"namespace n{{i}} {{{{ {_CPP_FUNCTION} }}}}\nusing namespace n{{i}};")
    ),
    "cpp-using-cycle": lambda n: _program(
        n,
        _each(n, "namespace n{i} {{}}")
        + _each(n, f"namespace n{{i}} {{{{ using namespace n{{next}}; {_CPP_FUNCTION} }}}}")
        + "using namespace n0;",
    ),
    "cpp-statics": lambda n: _program(
        n,
        _each(n, "int g{i}(int x);"),
        "g{i}(x);",
        {
            "m{i}.cpp": f"{_CPP_FUNCTION}\nstatic int help(int x) {{{{ return f{{i}}(x); }}}}\n"
            "int g{i}(int x) {{ return help(x); }}\n"
        },
    ),
    "cpp-virtual": lambda n: _program(
        n,
        "struct Run { virtual void run(int x) = 0; };\nvoid call(Run* each, int x) { each->run(x); }\n"
        + _each(n, _CPP_FUNCTION + "\nstruct S{i} : Run {{ void run(int x) override {{ f{i}(x); }} }};"),
        "call(new S{i}, x);",
    ),
}


def cpu_seconds(files: Files) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for name, code in files.items():
            (Path(folder) / name).parent.mkdir(exist_ok=True)
            (Path(folder) / name).write_text(code)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "livepath_audit", "reachability", folder, "--no-cache"]
        if (audit := subprocess.run(command, capture_output=True, text=True, check=False)).returncode > 1:
            raise click.ClickException(audit.stderr)
        return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)


@click.command()
@click.option("--size", default=2000, show_default=True, help="Functions in the larger program.")
@click.argument("shapes", nargs=-1, type=click.Choice(list(SHAPES)))
def main(size: int, shapes: tuple[str, ...]) -> None:
    """Audit each shape at SIZE and at a quarter of it. Exits 1 if one grows faster than linearly."""
    click.echo(f"| Shape | CPU seconds at {size // 4} | At {size} | Growth of the cost per function |")
    click.echo("|---|---|---|---|")
    worst = 0.0
    for shape in shapes or SHAPES:
        startup, small, large = (cpu_seconds(SHAPES[shape](count)) for count in (2, size // 4, size))
        growth = (large - startup) / (4 * max(small - startup, 0.01))
        click.echo(f"| {shape} | {small:.2f} | {large:.2f} | {growth:.2f} |")
        worst = max(worst, growth)
    raise SystemExit(worst > _MOST_GROWTH)


if __name__ == "__main__":
    main()
