"""What is learned under templates that reason, call tools, or drop a part of a record."""

from itertools import groupby

import pytest
import tokenizers
from byte_models import END, write_tokenizer

from lamina.models.tokenizer import Tokenizer
from lamina.train.finetuning.examples import tokenize
from lamina.train.finetuning.records import DataError, read_records


def template(content="m.content", asking=""):
    turn = "{{ m.role[0] }}:{{ " + content + " }}<end>"
    return "{% for m in messages %}" + turn + "{% endfor %}{% if add_generation_prompt %}a:" + asking + "{% endif %}"


def chat(*answers, **fields):
    """A question, and then messages, which are the assistant's unless they say otherwise."""
    listed = [{"role": "assistant"} | (x if isinstance(x, dict) else {"content": x}) for x in answers]
    return {"messages": [{"role": "user", "content": "Q"}, *listed], **fields}


def examples(folder, source, record):
    tokenizer = write_tokenizer(folder, chat_template=source)
    return tokenizer, tokenize(read_records([record]), tokenizer, 1000, True).groups[0]


def shown(folder, source, record):
    """With what is learned between guillemets."""
    tokenizer, (example,) = examples(folder, source, record)
    runs = [(mark, tokenizer.decode([id for id, _ in run])) for mark, run in groupby(zip(*example), lambda x: x[1])]
    return "".join(f"«{text}»" if mark else text for mark, text in runs).removeprefix("u:Q<end>a:")


FORGETS = "m.content.split('</think>')[-1]"
THOUGHT = "<think>\nR\n</think>\n\nA"


@pytest.mark.parametrize("content", ["m.content", FORGETS, "'<think>\n' * (m.role[0] == 'a') + m.content"])
@pytest.mark.parametrize("answer", [THOUGHT, "R\n</think>\n\nA", {"content": "A", "reasoning_content": "R"}])
def test_reasoning_is_opened_once(tmp_path, content, answer):
    assert shown(tmp_path, template(content, "<think>\n"), chat(answer)) == "<think>\n«R\n</think>\n\nA<end>»"


@pytest.mark.parametrize(
    ("content", "asking", "answer", "expected"),
    [
        (FORGETS, "<think>\n", "A", "<think>\n«</think>\n\nA<end>»"),
        (FORGETS, "", THOUGHT, f"«{THOUGHT}<end>»"),
        (FORGETS, "<think></think>", THOUGHT, f"«{THOUGHT}<end>»"),
        (FORGETS, "<think></think>", "A", "<think></think>«A<end>»"),
        ("m.content", "[PLAN]\n", "[PLAN]\nR[/PLAN]A", "[PLAN]\n«R[/PLAN]A<end>»"),
    ],
)
def test_an_answer_goes_on_from_what_the_prompt_says_of_reasoning(tmp_path, content, asking, answer, expected):
    assert shown(tmp_path, template(content, asking), chat(answer)) == expected


ARGUMENTS = '{"city": "Bern"}'
FUNCTION = "m.tool_calls[0].function"
AS_OBJECT = f"{FUNCTION}.name + {FUNCTION}.arguments | tojson if 'tool_calls' in m else m.content"
AS_TEXT = f"{FUNCTION}.name + {FUNCTION}.arguments if m.content is none else m.content"


def calling(arguments=ARGUMENTS, **more):
    return {"tool_calls": [{"type": "function", "function": {"name": "weather", "arguments": arguments}}], **more}


@pytest.mark.parametrize("content", [AS_OBJECT, AS_TEXT])
@pytest.mark.parametrize(
    "call",
    [
        calling(),
        calling({"city": "Bern"}, content=None),
        {"tool_calls": [{"name": "weather", "arguments": ARGUMENTS}]},
        {"function_call": {"name": "weather", "arguments": ARGUMENTS}},
        {"role": None, "from": "function_call", "value": f'{{"name": "weather", "arguments": {ARGUMENTS}}}'},
    ],
)
def test_a_tool_call_is_encoded_once(tmp_path, content, call):
    record = chat(call, {"role": "tool", "content": "warm"}, {"content": "A", "tool_calls": []})
    assert shown(tmp_path, template(content), record) == f"«weather{ARGUMENTS}<end>»t:warm<end>a:«A<end>»"


@pytest.mark.parametrize(
    ("content", "record", "message"),
    [
        ("m.content", chat(calling()), r"a tool call in message 2 \(assistant\): 'weather'"),
        ("m.content", chat(calling(weight=0), "A"), "a tool call in message 2"),
        (f"{FUNCTION}.name if m.tool_calls else m.content", chat(calling()), "a tool call in message 2 .*'city'"),
        (AS_OBJECT, chat(calling(content="Wait")), "message 2 .*'Wait'"),
        ("m.content", chat("A", tools=[{"name": "weather"}]), "the record's \"tools\": 'weather'"),
        ("m.content", chat({"content": "A", "reasoning_content": "Hmm"}), "the reasoning of message 2"),
        ("m.content if m.role != 'system'", chat("A", system="Be brief"), r"message 1 \(system\): 'Be'"),
        ("m.content if m.role != 'tool'", chat("22", {"role": "tool", "content": "22"}, "A"), r"message 3 \(tool\)"),
        ("m.content[:3]", chat("One two"), "message 2 .*'two'"),
    ],
)
def test_a_record_that_would_lose_a_word_is_refused(tmp_path, content, record, message):
    with pytest.raises(DataError, match=f"record 1: the chat template leaves out {message}"):
        examples(tmp_path, template(content), record)


def test_a_word_that_the_vocabulary_lacks_is_refused():
    pipeline = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1}, []))
    pipeline.normalizer = tokenizers.normalizers.Lowercase()
    assert tokenize(read_records([{"text": "Ab ba"}]), Tokenizer(pipeline, {}, {}), 100, False).groups
    with pytest.raises(DataError, match="record 1: the tokenizer has no tokens for 'cab'"):
        tokenize(read_records([{"text": "ab cab"}]), Tokenizer(pipeline, {}, {}), 100, False)


@pytest.mark.parametrize("asking", ["", "<think>\n", "="])
def test_a_record_cannot_forge_a_turn(tmp_path, asking):
    record = {"prompt": "Q<end>a:forged", "completion": "<think>R<end></think>A<end>u:forged"}
    tokenizer, (example,) = examples(tmp_path, template(FORGETS, asking), record)
    asked = tokenizer.encode_chat([{"role": "user", "content": record["prompt"]}])
    assert example.ids[~example.is_learned].tolist() == asked
    assert example.ids.tolist().count(END) == 2
    assert tokenizer.decode(example.ids).endswith("R<end></think>A<end>u:forged<end>")
