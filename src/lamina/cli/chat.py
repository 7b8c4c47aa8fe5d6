"""`lamina chat`."""

import sys
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from lamina.cli import options
from lamina.cli.reporting import MODEL_ERRORS, describe_ending, describe_generation, note, one_line_errors
from lamina.io.text import read_lines

if TYPE_CHECKING:
    from lamina.models.generation.conversation import Conversation

_QUOTES = '"""'
_HELP = f"""\
For several lines, end each but the last with \\, or put them between {_QUOTES} and {_QUOTES}.
Ctrl-C stops a reply. /clear forgets the conversation. /exit or Ctrl-D leaves."""


def chat(
    model: options.Model,
    system: options.System = None,
    max_new_tokens: options.MaxNewTokens = None,
    temperature: options.Temperature = None,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    min_p: options.MinP = None,
    repetition_penalty: options.RepetitionPenalty = None,
    seed: options.Seed = None,
    stop: options.Stop = None,
    context: options.Context = None,
    cache_dtype: options.CacheDtype = None,
    adapter: options.Adapter = None,
    quantization: options.Quantization = None,
    revision: options.Revision = None,
    device: options.Device = "cpu",
    encoding: options.Encoding = None,
) -> None:
    """Talk with a language model. From a pipe, each line is a message."""
    with one_line_errors(*MODEL_ERRORS):
        from lamina.models.generation.conversation import Conversation

        conversation = Conversation(
            options.open_language_model(
                model, revision, quantization, adapter, cache_dtype, context=context, device=device
            ),
            system,
            **options.limit(max_new_tokens),
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            seed=seed,
            stop=stop,
        )
        if sys.stdin is not None and sys.stdin.isatty():
            _chat_in_terminal(conversation)
        else:
            _chat_from_pipe(conversation, encoding)


def _chat_in_terminal(conversation: "Conversation") -> None:
    with suppress(ImportError):  # Windows has none, and its console edits lines itself
        import readline

        if "libedit" not in (readline.__doc__ or ""):
            readline.parse_and_bind("set enable-bracketed-paste on")  # pasted lines then make one message
    note(_HELP)
    while True:
        try:
            if not _take_turn(conversation, read_message(_typed_line), is_typed=True):
                return
        except KeyboardInterrupt:
            note("\nStopped. /exit or Ctrl-D leaves.")
        except ValueError as error:  # such as a message that is too long
            note(f"lamina: {error}")


def _typed_line(is_continued: bool) -> str | None:
    prompt = "... " if is_continued else ">>> "
    try:
        if sys.stdout.isatty():
            return input(prompt)
        print(prompt, end="", file=sys.stderr, flush=True)  # the replies are going to a file
        return input()
    except EOFError:
        note("")
        return None


def _chat_from_pipe(conversation: "Conversation", encoding: str | None) -> None:
    lines = (line.removesuffix("\n") for line in read_lines(None, encoding))
    with closing(lines):
        while _take_turn(conversation, read_message(lambda _: next(lines, None)), is_typed=False):
            pass


def read_message(next_line: Callable[[bool], str | None]) -> str | None:
    """One message, or None at the end of the input. `next_line` is told whether the message has begun."""
    if (line := next_line(False)) is None:
        return None
    is_quoted = line.lstrip().startswith(_QUOTES)
    lines = [line.lstrip().removeprefix(_QUOTES) if is_quoted else line]
    while not lines[-1].rstrip().endswith(_QUOTES) if is_quoted else lines[-1].endswith("\\"):
        if not is_quoted:
            lines[-1] = lines[-1].removesuffix("\\")
        if (line := next_line(True)) is None:
            break
        lines.append(line)
    text = "\n".join(lines).rstrip()
    return (text.removesuffix(_QUOTES).rstrip() if is_quoted else text).lstrip("\n")


def _take_turn(conversation: "Conversation", message: str | None, *, is_typed: bool) -> bool:
    """Answer a message or obey a command. Says whether to go on."""
    match message:
        case None | "/exit" | "/quit" | "/bye":
            return False
        case "/clear":
            conversation.turns.clear()
            note("The conversation is forgotten.")
        case "/help" | "/?":
            note(_HELP)
        case str() if message:
            _answer(conversation, message, is_typed)
    return True


def _answer(conversation: "Conversation", message: str, is_typed: bool) -> None:
    dropped_before = conversation.dropped_turns
    with closing(conversation.reply(message)) as reply:
        if count := conversation.dropped_turns - dropped_before:
            note(f"The context is full: dropped the oldest {f'{count} turns' if count > 1 else 'turn'}.")
        for piece in reply:
            print(piece, end="", flush=True)
    print(flush=True)
    if is_typed:
        note(describe_generation(reply.report) + "\n")
    elif ending := describe_ending(reply.report):
        note(ending)
