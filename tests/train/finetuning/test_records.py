import csv
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from byte_models import write_tokenizer

from lamina.train.finetuning.examples import tokenize
from lamina.train.finetuning.records import DataError, read_records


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
        ('{"instruction": " ", "output": "a"}', '"instruction" is empty'),
        ('{"instruction": "a", "output": "b", "history": ["c"]}', '"history" should hold pairs'),
        ('{"text": "a", "response": "b"}', '"response" would not be learned'),
        (json.dumps({"messages": turns("a", "b"), "context": "c"}), '"context" would not be learned'),
        (json.dumps({"messages": turns([{"type": "text", "value": "a"}], "b")}), 'message 1: part 1 .* no "text"'),
        ('{"messages": [{"role": "assistant", "text": "a"}]}', 'message 1: "content" is missing'),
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


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.jsonl", "is empty"),
        ("a.txt", "is empty"),
        ("a.csv", "is empty"),
        ("a.xlsx", "save it as CSV"),
        ("a.jsonl.gz", "unpack it"),
        ("a.parquet", "not a whole Parquet"),
    ],
)
def test_files_without_records(tmp_path, name, message):
    (tmp_path / name).write_text("\n \n")
    with pytest.raises(DataError, match=message):
        read_records(tmp_path / name)


def test_an_empty_cell_of_pandas_is_no_text_and_a_refusal_is_an_answer(tokenizer):
    expected = shown(tokenizer, {"messages": turns("b", "c")})
    assert shown(tokenizer, {"instruction": "b", "input": float("nan"), "output": "c"}) == expected
    refusal = {"role": "assistant", "content": None, "refusal": "c"}
    assert shown(tokenizer, {"messages": [*turns("b"), refusal]}) == expected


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


@pytest.mark.parametrize(
    "record",
    [
        {"instruction": "d", "input": "e", "output": "f", "history": [["b", "c"]]},
        {"instruction": "d", "context": "e", "response": "f", "category": "unused", "history": '[["b", "c"]]'},
        {"instruction": "", "input": "d\n\ne", "output": "f", "history": [["b", "c"]]},
        {"prompt": "d", "input": "e", "response": "f", "history": turns("b", "c")},
        {"conversations": [{"from": by, "value": x} for by, x in zip(["human", "gpt"] * 2, ["b", "c", "d\n\ne", "f"])]},
        {"messages": [x | {"tool_calls": []} for x in turns("b", "c", "d\n\ne", "f<end>")], "prompt": "b", "tools": []},
        {"messages": turns("b", [{"type": "text", "text": "c"}], "d\n\ne", "f")},
    ],
)
def test_every_kind_of_record_teaches_the_same(tokenizer, record):
    assert shown(tokenizer, record) == ["u:b<end>\na:C<END>\nu:d\n\ne<end>\na:F<END>"]


def test_empty_answers_are_left_out_and_counted(tokenizer):
    records = [{"instruction": "b", "output": " "}, {"prompt": "b", "completion": None}, {"text": ""}]
    records.append({"messages": turns("b", "", "c", "d", "e", None)})
    found = tokenize(read_records(records), tokenizer, 100, True)
    assert (found.empty, len(found.groups)) == ([f"record {n}" for n in (1, 2, 3, 4, 4)], 1)
    assert shown(tokenizer, records[3]) == ["u:b<end>\na:<end>\nu:c<end>\na:D<END>"]


ROWS = [["prompt", "completion"], ['a, "b";\nc\td', "007"], ["NA", ""], ["é" * 140_000, "null"]]


@pytest.mark.parametrize(
    ("name", "above", "dialect"),
    [
        ("a.csv", "", {}),
        ("a.CSV", "\ufeffsep=;\n", {"delimiter": ";", "quoting": csv.QUOTE_ALL}),
        ("a.csv", "Our prompts,\n,\n", {"lineterminator": "\n"}),
        ("a.tsv", "", {"delimiter": "\t"}),
    ],
)
def test_a_table_reads_as_its_rows(tmp_path, name, above, dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([["Prompt ", "completion"], *ROWS[1:], ["", ""]])
    (tmp_path / name).write_bytes((above + text.getvalue()).encode())
    found = read_records(tmp_path / name)
    assert [x[1:] for x in found] == [x[1:] for x in read_records([dict(zip(ROWS[0], row)) for row in ROWS[1:]])]
    assert found[1].place.endswith(f"line {4 + above.count(chr(10))}")


def test_quotes_in_plain_tsv_are_text(tmp_path):
    (tmp_path / "a.tsv").write_text('prompt\tcompletion\n"b" c\t"d\n')
    assert read_records(tmp_path / "a.tsv")[0].messages == turns('"b" c', '"d')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prompt,completion\na,b\nc,d, e", "line 3: the row has 3 cells and the header 2"),
        ("prompt,completion\na,b\nc", 'line 3: "completion" is missing'),
        ('prompt,completion\na,"b\nc,d', "line 2: the row's quotes do not match"),
        ("a,b\nc,d", "line 1: expected a header"),
        ("text,text\nc,d", 'line 1: two columns are named "text"'),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        read_records(tmp_path / "a.csv")


def test_parquet_adds_no_keys_to_a_record(tmp_path):
    def calling(**arguments):
        call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}
        return {"messages": [*turns("b"), call], "prompt": None, "completion": None}

    records = [calling(x=1), calling(y="z"), {"messages": None, "prompt": "b", "completion": "7"}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "a.parquet")
    found = read_records(tmp_path / "a.parquet")
    assert [x[1:] for x in found] == [x[1:] for x in read_records(records)]
    assert found[2].place.endswith("a.parquet, row 3")
