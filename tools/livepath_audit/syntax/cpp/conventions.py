"""The macros and functions that the standard library and the common frameworks give a meaning."""

import re

TEST_BLOCK = re.compile(
    r"(?:DOCTEST_|CATCH_|G)?(?:TYPED_|TEMPLATE_\w*)?(?:TEST(?:_[FP]|_CASE\w*|_SUITE|_METHOD)?|SCENARIO\w*)"
    r"|BOOST_\w*TEST_CASE\w*|START_TEST|UTEST\w*|CTEST2?"
)
BINDING_BLOCK = re.compile(r"PYBIND11_(?:EMBEDDED_)?MODULE|NB_MODULE")
FLAG_DEFINITION = re.compile(r"DEFINE_(?:bool|u?int32|u?int64|double|string)|ABSL_FLAG")
# Even where a copy of the framework lies in the tree, these say more than their expansions would.
NEVER_EXPANDED = re.compile(
    rf"{TEST_BLOCK.pattern}|{BINDING_BLOCK.pattern}|{FLAG_DEFINITION.pattern}|main|assert|NULL|bool|true|false"
    r"|private|protected|public|inline|const|constexpr|noexcept|override|static|new|__\w+__"
)
CHECK_MACRO = re.compile(
    r"assert|(?:[A-Za-z0-9]+_)*(?:D?ASSERT|[DPQ]?CHECK|VERIFY|REQUIRES?|ENFORCE|EXPECTS|ENSURES?|PRECONDITION"
    r"|THROW_IF|RETURN_IF_ERROR|RETURN_NOT_OK|BUG_ON)(?:_[A-Z0-9_]+)?|Expects|Ensures"
)
MAIN = frozenset({"main", "wmain", "_tmain", "WinMain", "wWinMain"})
CASTS = frozenset({"static_cast", "reinterpret_cast", "const_cast", "dynamic_cast", "bit_cast"})
