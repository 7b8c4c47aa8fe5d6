import json

import pytest
from byte_models import write_tokenizer

from lamina.train.examples import tokenize
from lamina.train.records import DataError, read_records


def turns(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(contents)]


RECORDS = [{"prompt": "é\u2028?", "completion": "b"}, {"text": "c\r\nd"}, {"messages": turns("e", "f")}]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ CONTENT }}<end>\n{% endfor %}{{ 'a:' if add_generation_prompt }}"


@pytest.fixture
def tokenizer(tmp_path):
    return write_tokenizer(tmp_path, chat_template=TEMPLATE.replace("CONTENT", "m.content"))


def shown(tokenizer, record, max_length=100, chat=True):
    """Each example's text, with what is learned in capitals."""
    groups = tokenize(read_records([record]), tokenizer, max_length, chat).groups
    examples = [[(tokenizer.decode([id]), mark) for id, mark in zip(*x)] for group in groups for x in group]
    return ["".join(text.upper() if mark else text for text, mark in example) for example in examples]


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LINES).encode(),
        ("\r\n\r\n".join(LINES) + "\r\n \r\n").encode("utf-8-sig"),
        "\r".join(LINES).encode("utf-16"),
        b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
        json.dumps(RECORDS, indent=2).encode(),
    ],
)
@pytest.mark.parametrize("name", ["data.jsonl", "data.txt"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert [x[1:] for x in read_records(tmp_path / name)] == [x[1:] for x in read_records(RECORDS)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "a"', "not valid JSON: Expecting ',' delimiter at line 4"),
        ("{'text': 'a'}", "not valid JSON: .* at column 2"),
        ('"a"', "a record is an object"),
        ('[{"role": "user", "content": "a"}]', 'a record needs .* this has "role", "content"'),
        ('{"question": "a", "answer": "b"}', 'a record needs .* this has "question", "answer"'),
        ('{"prompt": "a"}', '"completion" is missing'),
        ('{"instruction": "a", "output": " "}', '"output" is empty'),
        ('{"text": 3}', '"text" should be a string, but is 3'),
        ('{"messages": [{"role": "user", "content": "a"}]}', "no message of the assistant"),
        ('{"messages": [{"role": "gpt", "content": "a"}]}', "message 1: the role 'gpt' is none of"),
        ('{"text": "\\ud800"}', "the text is not valid Unicode"),
    ],
)
def test_a_bad_record_is_named_by_its_line(tmp_path, tokenizer, line, message):
    (path := tmp_path / "data.jsonl").write_bytes(f"{LINES[0]}\r\n\r\n{line}\r\n{LINES[0]}".encode())
    with pytest.raises(DataError, match=f"data.jsonl, line 3: {message}"):
        tokenize(read_records(path), tokenizer, 100, True)


@pytest.mark.parametrize(("name", "message"), [("a.jsonl", "is empty"), ("a.txt", "is empty"), ("a.csv", "is a table")])
def test_files_without_records(tmp_path, name, message):
    (tmp_path / name).write_text("\n \n")
    with pytest.raises(DataError, match=message):
        read_records(tmp_path / name)


def test_every_answer_and_its_end_token_are_learned(tokenizer):
    assert shown(tokenizer, {"messages": turns("b", "c", "d", "e", "f")}) == ["u:b<end>\na:C<END>\nu:d<end>\na:E<END>"]
    assert shown(tokenizer, {"instruction": "b", "input": "c", "output": "d", "system": "e", "text": "unused"}) == [
        "s:e<end>\nu:b\n\nc<end>\na:D<END>"
    ]
    assert shown(tokenizer, {"prompt": turns("b", "c", "d"), "completion": turns("", "e")[1:]}) == [
        "u:b<end>\na:c<end>\nu:d<end>\na:E<END>"
    ]
    assert shown(tokenizer, {"text": "bcd"}) == ["bCD<END>"]
    assert shown(tokenizer, {"prompt": "bc", "completion": " d"}, chat=False) == ["bc D<END>"]
    with pytest.raises(DataError, match="record 1: messages need a chat template"):
        shown(tokenizer, RECORDS[2], chat=False)


def test_an_answer_follows_what_a_chat_would_give_the_model(tokenizer):
    record = {"messages": turns("b", "think|c", "d", "think|e")}
    tokenizer.chat_template = TEMPLATE.replace("CONTENT", "m.content if loop.last else m.content.split('|')[-1]")
    assert shown(tokenizer, record) == ["u:b<end>\na:THINK|C<END>", "u:b<end>\na:c<end>\nu:d<end>\na:THINK|E<END>"]
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }};{% endfor %}{{ '=' if add_generation_prompt }}"
    assert shown(tokenizer, {"messages": turns("b", "c")}) == ["b;=C<END>"]


def test_records_are_truncated_and_a_document_is_cut_into_windows(tmp_path, tokenizer):
    records = [{"prompt": "b" * size, "completion": "cd"} for size in (2, 3, 5)]
    found = tokenize(read_records(records), tokenizer, 5, False)
    assert (found.truncated, found.dropped) == (["record 2", "record 3"], 1)
    assert [tokenizer.decode(x.ids) for (x,) in found.groups] == ["bbcd<end>", "bbbcd"]
    (tmp_path / "book.txt").write_bytes(b"\xef\xbb\xbfbcde\r\nfghi\r\n")
    assert shown(tokenizer, *read_records(tmp_path / "book.txt"), max_length=5) == ["bCDE", "e\nFG", "gHI<END>"]
