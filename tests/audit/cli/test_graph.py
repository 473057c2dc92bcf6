"""`audit graph`."""

SOURCE = """
    class Base:
        def __init__(self): pass
        def run(self): self.step()
    class Child(Base):
        def step(self): pass
    def outer():
        def inner(): Child().run()
        inner()
    def dead(name): getattr(Child(), "st" + name)()
    outer()
"""


def test_edges_follow_the_contracts_names_and_need_no_roots(repo):
    graph = repo.write({"pkg/__init__.py": "", "pkg/mod.py": SOURCE}).json("graph")
    assert graph["schema"] == 1
    assert {edge["path"] for edge in graph["edges"]} == {"pkg/mod.py"}
    assert [(e["line"], e["caller"], e["callee"], e["certainty"]) for e in graph["edges"]] == [
        (3, "pkg.mod.Base.run", "pkg.mod.Child.step", "exact"),
        (7, "pkg.mod.outer.inner", "pkg.mod.Base.__init__", "exact"),
        (7, "pkg.mod.outer.inner", "pkg.mod.Base.run", "exact"),
        (8, "pkg.mod.outer", "pkg.mod.outer.inner", "exact"),
        (9, "pkg.mod.dead", "pkg.mod.Base.__init__", "exact"),
        (9, "pkg.mod.dead", "pkg.mod.Child.step", "possible"),
        (10, "pkg.mod", "pkg.mod.outer", "exact"),
    ]


def test_dot_dashes_the_possible_edges(repo):
    dot = repo.write({"mod.py": SOURCE}).run("graph", "--format", "dot").stdout
    assert '  "mod" -> "mod.outer";\n' in dot
    assert '  "mod.dead" -> "mod.Child.step" [style=dashed];\n' in dot


def test_imports_are_edges_only_on_request(repo):
    repo.write({"a.py": "import b\n", "b.py": ""})
    assert repo.json("graph")["edges"] == []
    assert repo.run("graph", "--imports").stdout == "a.py:1: a -> b\n"
