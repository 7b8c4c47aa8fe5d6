import pytest
from byte_models import reciting, write_tokenizer

from lamina.models.generation.conversation import Conversation


@pytest.fixture
def model(tmp_path):
    return reciting(write_tokenizer(tmp_path), "Yes", context=64)


def test_each_reply_sees_the_system_prompt_and_the_turns(model):
    conversation = Conversation(model, "Be")
    assert "".join(conversation.reply("1")) == "Yes"
    reply = conversation.reply("2")
    assert "".join(reply) == "Yes"
    assert conversation.turns == [("1", "Yes"), ("2", "Yes")]
    assert reply.report.prompt_tokens == len(model.tokenizer.encode("s:Be<end>u:1<end>a:Yes<end>u:2<end>="))
    assert reply.report.reused_tokens > 0


def test_a_reply_is_kept_as_far_as_it_was_read(model):
    conversation = Conversation(model)
    conversation.reply("never read").close()
    reply = conversation.reply("1")
    next(reply)
    reply.close()
    assert conversation.turns == [("1", "Y")]


def test_a_full_context_drops_the_oldest_turns_and_not_the_system_prompt(model):
    conversation = Conversation(model, "Be")
    for message in "12345":
        reply = conversation.reply(message)
        assert "".join(reply) == "Yes"
    assert [question for question, _ in conversation.turns] == ["3", "4", "5"]
    assert conversation.dropped_turns == 2
    assert reply.report.prompt_tokens == len(model.tokenizer.encode("s:Be<end>u:5<end>=" + "u:3<end>a:Yes<end>" * 2))


def test_a_message_that_cannot_fit_changes_nothing(model):
    conversation = Conversation(model)
    list(conversation.reply("1"))
    with pytest.raises(ValueError, match="context holds 64"):
        conversation.reply("x" * 70)
    assert (conversation.turns, conversation.dropped_turns) == ([("1", "Yes")], 0)


def test_what_cannot_work_is_refused_at_the_start(model):
    with pytest.raises(ValueError, match="top_p"):
        Conversation(model, top_p=7)
    model.tokenizer.templates.clear()
    with pytest.raises(ValueError, match="no chat template"):
        Conversation(model)
