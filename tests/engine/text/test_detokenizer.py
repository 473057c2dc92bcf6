from hypothesis import given, settings
from hypothesis import strategies as st

from livepath.outputs.detokenizer import Detokenizer


def feed(pieces, stops=()):
    detokenizer, texts = Detokenizer(stops), []
    for index, piece in enumerate(pieces):
        texts.append(detokenizer.feed(piece, last=index == len(pieces) - 1))
        if detokenizer.matched:
            break
    return texts, detokenizer.matched


def test_a_stop_string_may_start_inside_a_token():
    assert feed([b"brown", b" fox", b" jumps"], ["own fox"]) == (["br", ""], "own fox")


def test_only_a_possible_start_of_a_stop_is_held_back():
    assert feed([b"one", b" two o", b"x", b" ow"], ["own"]) == (["one", " two ", "ox", " ow"], None)


@given(st.lists(st.binary(max_size=3) | st.sampled_from([b"\xf0\x9f", b"\xa6\x8a"]), min_size=1))
def test_bytes_decode_as_they_would_whole(pieces):
    assert "".join(feed(pieces)[0]) == b"".join(pieces).decode(errors="replace")


@settings(max_examples=400)
@given(
    st.lists(st.text("abé", max_size=4), min_size=1),
    st.lists(st.text("abé", min_size=1, max_size=5), max_size=3),
)
def test_output_ends_before_the_first_stop_to_be_completed(pieces, stops):
    whole = "".join(pieces)
    prefixes = (whole[:end] for end in range(len(whole) + 1))
    longest_first = sorted(stops, key=len, reverse=True)
    expected = next(
        (text[: -len(stop)] for text in prefixes for stop in longest_first if text.endswith(stop)), whole
    )
    assert "".join(feed([piece.encode() for piece in pieces], stops)[0]) == expected
