import pytest

from lamina.demo.text import TextError, number_characters, python_reference, read_text

TEXT = "Café au lait, 日本語 and 🙂.\n\n\tA second paragraph.\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "notes.txt"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_and_line_ends_change_nothing(path, encoding, newline):
    path.write_bytes(("\ufeff" + TEXT.replace("\n", newline)).encode(encoding))
    assert read_text(path) == TEXT


@pytest.mark.parametrize("text", [TEXT, TEXT * 500, "Съешь же ещё этих мягких французских булок, да выпей чаю.\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_utf_8_and_utf_16_need_no_mark(path, encoding, text):
    path.write_bytes(text.encode(encoding))
    assert read_text(path) == text


def test_another_encoding_must_be_named(path):
    path.write_bytes("One\nCafé\n".encode("cp1252"))
    with pytest.raises(TextError, match=r"notes.txt is not valid UTF-8 \(byte 0xe9 on line 2\).*--encoding"):
        read_text(path)
    assert read_text(path, "cp1252") == "One\nCafé\n"


@pytest.mark.parametrize("encoding", ["klingon", "zip"])
def test_an_unknown_encoding_is_named(path, encoding):
    path.write_text("words")
    with pytest.raises(TextError, match=f"'{encoding}' is not a text encoding"):
        read_text(path, encoding)


def test_control_characters_cannot_reach_the_terminal(path):
    path.write_bytes(b"\x1b[1mbold\x07\x0cpage\x1a")
    assert read_text(path) == "bold\npage\n"


@pytest.mark.parametrize("ending", ["", "\n", " \t\n \n\n"])
def test_texts_that_look_alike_read_alike(path, ending):
    path.write_bytes(f"  Cafe\u0301\xa0noir  \n \nEnd{ending}".encode())
    assert read_text(path) == "  Caf\xe9 noir\n\nEnd\n"


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf", "is empty"),
        (b" \r\n\n", "is empty but for white space"),
        (bytes(range(256)) * 4, "holds binary data"),
        (bytes(1000), "holds binary data"),
        (b"\x01\x00\x02\x00" * 100, "holds binary data"),
        ("cut short".encode("utf-16")[:-1], "is not valid UTF-16"),
    ],
    ids=["empty", "mark", "blank", "bytes", "zeros", "shorts", "truncated"],
)
def test_what_is_no_text_is_refused_by_name(path, contents, cause):
    path.write_bytes(contents)
    with pytest.raises(TextError, match=f"notes.txt {cause}"):
        read_text(path)


def test_characters_are_numbered_in_order():
    alphabet, numbers = number_characters("ba🙂\na")
    assert (alphabet, numbers.tolist()) == ("\nab🙂", [2, 1, 3, 0, 1])


def test_python_brings_enough_text():
    assert len(python_reference()) > 300_000
