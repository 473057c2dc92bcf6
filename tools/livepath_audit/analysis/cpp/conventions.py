"""What the names of the standard library and the common frameworks mean for reachability."""

import re

from livepath_audit.syntax.native.nodes import words

OPERATOR_BLOCK = re.compile(r"(?:STABLE_)?TORCH_LIBRARY(?:_IMPL|_FRAGMENT)?")
TEST_FRAMEWORK = re.compile(r"(?:^|/)(?:gtest|gmock|doctest|catch\w*|unit_test)\.h(?:pp)?$")
# Called by a harness outside the tree, when they are defined in a test file.
HARNESS_HOOK = re.compile(r"(?i)test.*|set_?up.*|tear_?down.*|LLVMFuzzer.*")

INTEGERS = re.compile(r"int|long|short|unsigned.*|signed.*|long .*|short .*|u?int\w+_t|s?size_t|ptrdiff_t")
STRINGS = words("string string_view wstring path")
POINTERS = words("unique_ptr shared_ptr auto_ptr")
SEQUENCES = words(
    "vector deque list forward_list array span set multiset unordered_set queue stack priority_queue"
    " initializer_list"
)
MAPS = words("map multimap unordered_map unordered_multimap")
STANDARD_TYPES = STRINGS | POINTERS | SEQUENCES | MAPS | words("optional function pair atomic FILE")
# Templates that refer to their argument and never make one.
NON_OWNING = POINTERS | words("optional weak_ptr function span reference_wrapper iterator initializer_list")
PYTHON_CLASSES = words("class_ classh enum_")
FACTORIES = {"make_unique": "unique_ptr", "make_shared": "shared_ptr", "make_optional": "optional"}

# Outside functions and methods that change neither their arguments nor their object.
READERS = re.compile(
    r"\w*printf|f?puts|f?putc(?:har)?|perror|str(?:n?(?:case)?cmp|len|r?chr|str|dup|to\w+)|memcmp|ato[ifl]+"
    r"|sto[idflu]+|min|max|abs|clamp|to_string|format|print(?:ln)?|free|f?open|fwrite|sizeof|assert|sqrtf?"
    r"|push_back|insert|append|r?find|count|contains|compare|substr|at|reserve|resize"
    r"|(?:ASSERT|EXPECT|D?CHECK|REQUIRE)\w*|\w+_(?:error|argument)|string|string_view|[io]?fstream|path|move|exists"
)
OBSERVERS = words(
    "empty size length c_str get has_value value value_or load find rfind count contains compare substr"
    " starts_with ends_with begin end cbegin cend front back at string"
)
BYTE_WRITERS = re.compile(r"(?i).*(?:read|recv|mem(?:cpy|move|set)|ioctl|scan|copy|load|decode|unpack).*")
RESULT_TYPES = {
    **dict.fromkeys(("atoi", "stoi"), "int"),
    **dict.fromkeys(("atol", "stol", "strtol"), "long"),
    **dict.fromkeys(("atof", "stod", "strtod"), "double"),
    **dict.fromkeys(("stof", "strtof"), "float"),
    **dict.fromkeys(("strlen", "stoul", "strtoul"), "size_t"),
    "to_string": "string",
}
COMPARISONS = words("strcmp strncmp strcasecmp strncasecmp _stricmp stricmp wcscmp memcmp")
SYMBOL_LOOKUP = re.compile(r"(?i)dlv?sym|proc_?addr|(?:get|load|find|lookup)_?sym")
EXPORT_MACRO = re.compile(r"\b[A-Z]\w*_(?:API|EXPORT)\b")
# An attribute, pragma or macro that lets another file's definition replace a function.
WEAK = re.compile(r"(?:\b|_)(?:weak|WEAK)(?:\b|_(?!ptr))")
ENVIRONMENT = words("getenv secure_getenv _wgetenv")

# What templates outside the tree call on the types that they are given.
MEMBER_HOOKS = words(
    "begin end cbegin cend rbegin rend size data swap lock unlock try_lock lock_shared unlock_shared"
    " push_back push_front insert allocate deallocate construct destroy max_size min max what get serialize"
    " await_ready await_suspend await_resume get_return_object initial_suspend final_suspend return_void"
    " return_value yield_value unhandled_exception await_transform overflow underflow uflow sync xsputn"
    " xsgetn seekoff seekpos"
)
# What inserters and adaptors such as `std::stack` call on a class that has a `value_type`.
CONTAINER_HOOKS = words(
    "push_back push_front insert emplace_back pop_back pop_front front back empty size data swap clear"
)
# Functions of `std` that call the member of the same name.
MEMBER_CALLERS = words("size ssize data empty")
FREE_HOOKS = re.compile(
    r"swap|begin|end|get|(?:to|from)_[a-z]*(?:json|yaml|toml|xml)|hash_value|format_as|serialize|save|load"
    r"|PrintTo|Absl\w+|tag_invoke|make_error_(?:code|condition)|intrusive_ptr_\w+|qHash|validate"
)
