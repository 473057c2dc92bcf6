"""What frameworks do with what they are given, and which files they load. Each TOML file here is a model."""

import tomllib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, cached_property
from importlib import resources


@dataclass(eq=False)
class Model:
    """A name below is that of an export, or of a method of anything that the package gives."""

    # Globs for the imports that it describes. `global:NAME` is a global.
    packages: list[str]
    # These return something that stands for their first argument, which runs only if that is used.
    wraps: list[str] = field(default_factory=list)
    # These call their first argument, and return its result, or the default export of the module in it.
    computes: list[str] = field(default_factory=list)
    loads: list[str] = field(default_factory=list)
    # These return an object that holds their arguments, and those of `registers`, until it is used.
    builds: list[str] = field(default_factory=list)
    registers: list[str] = field(default_factory=list)
    # The only methods that it calls on a subclass of its classes, or on a class that it manages.
    hooks: list[str] | None = None
    # Whether its decorators only describe a class, which it then builds once it is given it.
    manages: bool = False
    # These give declared options, give options of any name, and call their argument with the options.
    options: list[str] = field(default_factory=list)
    parses: list[str] = field(default_factory=list)
    actions: list[str] = field(default_factory=list)
    # Patterns for the files that it loads from a package that depends on it, and the exports that it uses.
    files: list[str] = field(default_factory=list)
    exports: list[str] | None = None
    # Whether it loads the files in each folder that a file which imports it names.
    loads_folders: bool = False

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(
            [*self.wraps, *self.computes, *self.loads, *self.builds, *self.parses, *self.actions]
        )

    def describes(self, package: str) -> bool:
        return any(fnmatchcase(package, each) for each in self.packages)


@cache
def all_models() -> list[Model]:
    files = sorted(
        (each for each in resources.files(__name__).iterdir() if each.name.endswith(".toml")), key=str
    )
    return [Model(**table) for each in files for table in tomllib.loads(each.read_text("utf-8"))["model"]]


@cache
def model_of(specifier: str) -> Model | None:
    """The model of an imported package, unless all that it says is which files are loaded."""
    found = (each for each in all_models() if each.describes(specifier))
    return next((each for each in found if each.names or each.options or each.hooks is not None), None)
