"""How a deleted call is written in C and C++."""

from livepath_audit.syntax.native.mutants import Templates
from livepath_audit.syntax.native.nodes import Syntax
from livepath_audit.syntax.rewrites import KEEP

# Each builds only if the two expressions have the same type. C++ refuses to compare unlike pointers.
_SAME_IN_CPP = (
    "sizeof(static_cast<const __typeof__({0})*>(nullptr) == static_cast<const __typeof__({1})*>(nullptr))"
)
_SAME_IN_C = "sizeof(char[__builtin_types_compatible_p(__typeof__({0}), __typeof__({1})) ? 1 : -1])"


class CppTemplates(Templates):
    never = "0"
    statement = f"{{{{ if ({KEEP}) {{{{ {{0}} }}}} }}}}"
    trap = "(__builtin_trap(), {0})"
    converts = True

    def __init__(self, may_be_c: bool, may_be_cpp: bool) -> None:
        """A header may be either, so C's spelling is tried after C++'s."""
        self._is_c, self._is_cpp = may_be_c, may_be_cpp

    def choice(self, call: Syntax) -> str:
        return f"({KEEP} ? ({{0}}) : {{value}})"

    def passed(self, call: Syntax, code: str, value: str) -> list[str]:
        cpp = [f"(static_cast<void>({_SAME_IN_CPP.format(code, value)}), {value})"]
        typed = "(_Bool)1" if value == "true" else value
        c = [f"((void){_SAME_IN_C.format(code, typed)}, {typed})"]
        return cpp * self._is_cpp + c * self._is_c

    def defaults(self, call: Syntax, code: str) -> list[str]:
        cpp = [f"decltype({code})()", f"*new (__typeof__({code}))()"]
        return cpp * self._is_cpp + [f"(__typeof__({code})){{0}}"] * self._is_c

    def ones(self, code: str) -> list[str]:
        return ["1"]
