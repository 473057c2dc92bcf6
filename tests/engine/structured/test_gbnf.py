"""A GBNF grammar accepts its whole language and nothing else."""

import random
from itertools import product

import pytest

from livepath.structured import lexemes
from livepath.structured.lark import gbnf_to_lark
from tests.engine.structured.matching import accepts, matcher_of

JSON = r"""
root   ::= "{" ws ( string ":" ws value ("," ws string ":" ws value)* )? "}" ws
value  ::= root | string | "-"? [0-9]+ ws | "null" ws
string ::= "\"" ( [^"\\\x00-\x1F] | "\\" (["\\nt] | "u" [0-9a-f]{4}) )* "\"" ws
ws     ::= | " " | "\n" [ \t]{0,20}
"""


def gbnf(text):
    return matcher_of("gbnf", text, {"<a>": 97})


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        (r'root ::= "d\u00e9cade" | "\u0410a"', ["décade", "\u0410a"], ["d\ue9cade", "\u410a"]),
        (r'root ::= "\xe9\x41b" "\U0001F98A0" "\x00"', ["éAb🦊0\0"], ["éAb"]),
        (r'root ::= "\t\r\n\\\"\[\]\-/"', ['\t\r\n\\"[]-/'], [""]),
        (r"root ::= [\u00e0-\u00e9a\U0001F98A]", ["à", "é", "a", "🦊"], ["ê", "b", "\u0e9a"]),
        (r"root ::= [^\x00-\x60\]] [a\-c] [+-] [&&~~[^/]", ["é-+&", "ac-^"], ["A-+&", "ab+&", "aa,&"]),
        ("root ::= . .", ["\n🦊"], ["a"]),
        ('root ::= "#" # a comment with " and [\n  | "b"\r\n  | "c"', ["#", "b", "c"], [""]),
        ('root ::= start "-" End end\nstart ::= "1"\nEnd ::= "2"\nend ::= "3"', ["1-23"], ["1-33"]),
        ('root ::= a-b a_b 1x\na-b ::= "1"\na_b ::= "2"\n1x ::= "3"', ["123"], ["113"]),
        ('root ::= "ab"{2} "c"{ 1 , } "d"{0,1} "e"{0} "f"{,2}', ["ababc", "ababccdff"], ["abbc", "ababce"]),
        ('root ::= "a"+? ("b" |\n"c"\n)* ""', ["", "aabcb"], ["ba"]),
        ('root ::= [a-z]+ "s" ("," root)?', ["cats,dogs", "sss"], ["cat"]),
        ('root ::= root "+" root | [0-9]+', ["1+22+3"], ["1+"]),
        ("root ::= <a> <[98]> !<a>", ["abb"], ["aba", "bbb"]),
        (JSON, ['{"a": {"é\\u00e9": -12 },\n  "b":null}'], ['{"a": }', '{"\n": 1}']),
    ],
)
def test_syntax(grammar, good, bad):
    matcher = gbnf(grammar)
    assert [text for text in good + bad if accepts(matcher, text)] == good


@pytest.mark.parametrize(
    ("grammar", "complaint"),
    [
        ('root ::= "a"\nb ::= "\\u41"', r"line 2 .* invalid escape \\u"),
        (r"root ::= [\d]", r"invalid escape \\d"),
        (r'root ::= "\U00110000"', "invalid escape"),
        (r'root ::= "\ud83e"', "surrogate"),
        ("root ::= [z-a]", "backwards"),
        ('root ::= "a', "not closed"),
        ('root ::= ("a"\nb ::= "b"', "unclosed parenthesis"),
        ('root ::= ("a"', "before a parenthesis"),
        ('root ::= "a")', "unexpected"),
        ("root ::= *", "unexpected"),
        ('root ::= "a"{3,2}', "below its minimum"),
        ('root ::= "a"{1 2}', "none of"),
        ('main ::= "a"', "the rule root"),
        ("root ::= <b>", "not a token"),
    ],
)
def test_a_mistake_is_named(grammar, complaint):
    with pytest.raises(ValueError, match=complaint):
        gbnf(grammar)


def test_a_string_stays_one_lexeme_in_a_recursive_grammar():
    """Character by character, each token's mask would take the parser through the whole vocabulary."""
    (any_character,) = (line for line in gbnf_to_lark(JSON, {}).splitlines() if "10ffff" in line)
    assert any_character.startswith("LEXEME")


LONGEST = 4
TEXTS = ["".join(letters) for length in range(LONGEST + 1) for letters in product("abc", repeat=length)]
LEAVES = {'"a"': {"a"}, '"b"': {"b"}, '"ab"': {"ab"}, '"abc"': {"abc"}, '""': {""}, "[^a]": {"b", "c"}}


def joined(firsts, seconds):
    return {first + second for first in firsts for second in seconds if len(first + second) <= LONGEST}


def random_expression(chance, depth):
    """Its text, and a function from each rule's short texts to its own."""
    kind = chance.choice(["leaf", "leaf", "rule", *["sequence", "sequence", "choice", "repeat"] * depth])
    if kind == "leaf":
        leaf = chance.choice(list(LEAVES))
        return leaf, lambda rules: LEAVES[leaf]
    if kind == "rule":
        name = chance.choice(["root", "x", "y"])
        return name, lambda rules: rules[name]
    (left, lefts), (right, rights) = (random_expression(chance, depth - 1) for _ in range(2))
    if kind == "sequence":
        return f"{left} {right}", lambda rules: joined(lefts(rules), rights(rules))
    if kind == "choice":
        return f"({left} | {right})", lambda rules: lefts(rules) | rights(rules)
    suffix, least, most = chance.choice([("*", 0, LONGEST), ("+", 1, LONGEST), ("?", 0, 1), ("{2,3}", 2, 3)])

    def repeated(rules):
        powers, once = [{""}], lefts(rules)
        for _ in range(most):
            powers.append(joined(powers[-1], once))
        return set().union(*powers[least:])

    return f"({left}){suffix}", repeated


@pytest.mark.parametrize(("most_steps", "count"), [(lexemes._MAX_STEPS, 200), (0, 30)])
def test_random_grammars_accept_exactly_their_short_texts(monkeypatch, most_steps, count):
    monkeypatch.setattr(lexemes, "_MAX_STEPS", most_steps)
    chance = random.Random(0)
    for _ in range(count):
        rules = {name: random_expression(chance, depth) for name, depth in [("root", 3), ("x", 2), ("y", 1)]}
        texts = {name: set() for name in rules}
        while (longer := {name: meaning(texts) for name, (_, meaning) in rules.items()}) != texts:
            texts = longer
        grammar = "\n".join(f"{name} ::= {text}" for name, (text, _) in rules.items())
        matcher = gbnf(grammar)
        assert {text for text in TEXTS if accepts(matcher, text)} == texts["root"], grammar
