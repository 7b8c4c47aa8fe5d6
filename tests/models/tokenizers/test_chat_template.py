import json
import tracemalloc

import pytest

from lamina.models.gguf.tokenizer_metadata import from_metadata
from lamina.models.tokenizer import load_tokenizer
from lamina.models.tokenizers.chat_template import TemplateError, render

MESSAGES = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "<é>"}]
GROWING = "{%% set n = namespace(x='a') %%}{%% for _ in range(27) %%}{%% set n.x = %s %%}{%% endfor %%}"


def tokenizer_with(**templates):
    keys = {"model": "llama", "tokens": ["<unk>", "<s>", "</s>", "▁", "a"], "token_type": [2, 3, 3, 1, 1]}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    named = {f"tokenizer.chat_template.{name}".removesuffix(".default"): text for name, text in templates.items()}
    return from_metadata(metadata | named)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ messages[1] | tojson }}", '{"role": "assistant", "content": "<é>"}'),
        ("{{ [1, 2] | tojson(separators=(',', ':')) }}", "[1,2]"),
        (
            "{% for m in messages %}\r\n  {% if loop.first %}{% continue %}{% endif %}\r\n{{ m.role }}{% endfor %}",
            "assistant",
        ),
        ("{% generation %}{{ messages[0].content }}{% endgeneration %}", "a"),
        ("{% filter upper | trim %} a{% endfilter %}{% set b | upper %}b{% endset %}{{ b }}", "AB"),
        ("{% macro f() %}<{{ caller() }}>{% endmacro %}{% call f() %}a{% endcall %}", "<a>"),
        ("{{ '%s: %03d' % ('a', 1700000000) }} {{ '{}|{:>3}'.format(1, 2) }} {{ 7 % 4 }}", "a: 1700000000 1|  2 3"),
        (
            "{{ messages | map(attribute='role') | join('+') }} {{ '-'.join('ab' | map('upper')) }}",
            "user+assistant A-B",
        ),
        ("{% for a, b in [(1, 2)] %}{{ a ~ missing ~ [b] ~ 'a\nb' | indent(2) }}{% endfor %}", "1[2]a\n  b"),
        ("{% for x in [[1, [2]]] recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}", "12"),
        ("{{ strftime_now('%Y') | int > 2023 }}", "True"),
        ("{{ tools is none }} {{ mood }}{{ missing }} {{ 2 * '-' }} {{ 2 ** 3 }}", "True calm -- 8"),
    ],
)
def test_the_dialect(template, expected):
    assert render(template, MESSAGES, mood="calm") == expected


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "refuses this conversation: Roles must alternate"),
        ("\n{% if %}", "damaged at line 2"),
        ("{{ messages[0].content + 1 }}", "failed: TypeError"),
        ("{{ messages.__class__.__mro__ }}", "sandbox"),
        ("{{ raise_exception.__globals__.keys() }}", "sandbox"),
        ("{{ messages.pop() }}", "sandbox"),
        ("{{ 'a' * 100000000 }}", "too large"),
        ("{{ 3 ** 100000 }}", "too large"),
        (GROWING % "n.x ~ n.x", "too large"),
        (GROWING % "n.x + n.x", "too large"),
        (GROWING % "[n.x, n.x] | join", "too large"),
        (GROWING % "n.x.replace('a', 'aa')", "too large"),
        ("{% for _ in range(99999) %}{{ 'a' * 99999 }}{% endfor %}", "too large"),
        ("{{ range(1000000) | list }}", "Range too big"),
        ("{% include 'config.json' %}", "no loader"),
    ],
)
def test_what_a_template_cannot_do(template, message):
    with pytest.raises(TemplateError, match=message):
        render(template, MESSAGES)
    assert len(MESSAGES) == 2


FLOOD = "{% for _ in range(9999) %}{{ big ~ '' }}{% endfor %}"
LOOP = "{%% set n = namespace(x=[]) %%}{%% for _ in range(9999) %%}{%% set n.x = %s %%}{%% endfor %%}"


@pytest.mark.parametrize(
    "template",
    [
        f"{{% set x %}}{FLOOD}{{% endset %}}",
        f"{{% set x | length %}}{FLOOD}{{% endset %}}",
        f"{{% filter length %}}{FLOOD}{{% endfilter %}}",
        f"{{% macro f() %}}{FLOOD}{{% endmacro %}}{{{{ f() | length }}}}",
        f"{{% macro f() %}}{{{{ caller() | length }}}}{{% endmacro %}}{{% call f() %}}{FLOOD}{{% endcall %}}",
        f"{{% for _ in [1] recursive %}}{FLOOD}{{% endfor %}}",
        f"{{% if false %}}{{% block b %}}{FLOOD}{{% endblock %}}{{% endif %}}{{{{ self.b() | length }}}}",
        "{% set n = namespace(x='a') %}{% for _ in range(27) %}{% set y %}{{ n.x }}{{ n.x }}{% endset %}"
        "{% set n.x = y %}{% endfor %}",
        *[LOOP % x for x in ("n.x + [big ~ '']", "[n.x, n.x, big]", "{'a': n.x, 'b': big}", "(n.x, big)")],
        "{% for x in range(9999) | map(attribute='x', default=big) | batch(9999) %}{{ x }}{% endfor %}",
        LOOP % "namespace(before=n.x, text=big[1:])",
        *[
            "{{ (" + expression + ") | length }}"
            for expression in [
                " ~ ".join(["big"] * 99),
                "([big] * 9999) | string",
                "range(9999) | join(big)",
                "range(9999) | map(attribute='x', default=big) | join",
                "big.join('a' * 9999)",
                "big.replace('a', big)",
                "big | replace(new=big, old='')",
                "big.translate({97: big})",
                "'a'.ljust(10 ** 8)",
                "'a' | center(10 ** 8)",
                "('\n' * 9999) | indent(9999, blank=true)",
                "[1] | batch(10 ** 7, 0) | list",
                "'%99999999s' % 'a'",
                "'%*s' | format(10 ** 8, 'a')",
                "'{:>{}}'.format('a', 10 ** 8)",
                "('{0}' * 9999).format(big)",
                "range(9999) | list | tojson(indent=9999)",
                "strftime_now('%99999999Y')",
            ]
        ],
    ],
    ids=lambda template: template[:90],
)
def test_no_value_outgrows_the_limit_even_for_a_moment(template, monkeypatch):
    monkeypatch.setattr("lamina.models.tokenizers.template_limits.MOST_ITEMS", 1 << 16)
    monkeypatch.setattr("lamina.models.tokenizers.template_limits.MOST_ITEMS_IN_ALL", 1 << 20)
    render("", MESSAGES)
    tracemalloc.start()
    try:
        with pytest.raises(TemplateError, match="too large"):
            render(template, MESSAGES, big="a" * 9999)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "template",
    [
        "{% set r = range(99999) %}{% for _ in r %}{% for _ in r %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
    ],
)
def test_a_template_that_would_run_for_hours_is_stopped(template, monkeypatch):
    monkeypatch.setattr("lamina.models.tokenizers.template_limits.MOST_SECONDS", 0.02)
    with pytest.raises(TemplateError, match="runs for more than"):
        render(template, MESSAGES)


@pytest.mark.parametrize("messages", ["Hello", ["Hello"], MESSAGES[0], [{"content": "Hello"}], None])
def test_messages_of_the_wrong_form(messages):
    with pytest.raises(TemplateError, match="must be a list"):
        render("", messages)


def test_bos_is_not_doubled():
    tokenizer = tokenizer_with(
        default="{{ bos_token }}{{ messages[0].content }}{{ eos_token * add_generation_prompt }}"
    )
    assert tokenizer.encode("a") == tokenizer.encode_chat(MESSAGES, add_generation_prompt=False) == [1, 3, 4]
    assert tokenizer.encode_chat(MESSAGES) == [1, 3, 4, 2]


def test_named_templates(tmp_path):
    tokenizer_with(default="plain", tool_use="tools", rag="documents").save(tmp_path)
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.apply_chat_template(MESSAGES) == "plain"
    assert tokenizer.apply_chat_template(MESSAGES, tools=[{}]) == "tools"
    assert tokenizer.apply_chat_template(MESSAGES, template="rag") == "documents"
    with pytest.raises(TemplateError, match="no chat template 'other'"):
        tokenizer.apply_chat_template(MESSAGES, template="other")


def test_a_template_file_comes_before_the_configuration(tmp_path):
    tokenizer_with().save(tmp_path)
    listed = {"chat_template": [{"name": "default", "template": "listed"}]}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(listed))
    assert load_tokenizer(tmp_path).chat_template == "listed"
    (tmp_path / "chat_template.jinja").write_text("own file", encoding="utf-8-sig")
    assert load_tokenizer(tmp_path).chat_template == "own file"


def test_a_missing_or_damaged_template_stops_only_chat():
    tokenizer = tokenizer_with()
    with pytest.raises(TemplateError, match="no chat template"):
        tokenizer.apply_chat_template(MESSAGES)
    tokenizer.chat_template = "{% if %}"
    assert tokenizer.stop_ids == {2}
