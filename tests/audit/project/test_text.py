"""Every file is read in the encodings that the manual promises."""

import codecs

import pytest

from livepath_audit.project.text import decode, saved_text

TEXT = "name = “café”\r\nprice = 5€\r\n"


@pytest.mark.parametrize(
    "data",
    [
        *(TEXT.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "windows-1252")),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    ],
)
def test_text_is_read_and_can_be_written_back_as_it_was(data):
    saved = saved_text(data)
    assert decode(data) == "name = “café”\nprice = 5€\n"
    assert saved.mark + saved.text.encode(saved.encoding) == data


@pytest.mark.parametrize("declared", ["utf-8", "no-such-encoding", "rot13"])
def test_bytes_of_no_known_encoding_are_kept(declared):
    saved = saved_text(b"int x; // \x81\x8d", declared)
    assert saved.text.startswith("int x;")
    assert saved.text.encode(saved.encoding) == b"int x; // \x81\x8d"


@pytest.mark.parametrize("data", [b"", codecs.BOM_UTF8])
def test_an_empty_file_is_read_without_a_warning(data, caplog):
    assert (decode(data), caplog.records) == ("", [])
