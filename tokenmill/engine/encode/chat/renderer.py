"""How one tokenizer writes conversations: its templates, and the tokens that give them their structure."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.encode.chat import replies
from tokenmill.engine.encode.chat.replies import Replies, RepliesNotFound
from tokenmill.engine.encode.chat.template import Span, Template
from tokenmill.engine.sources.readers.conversations import BadConversation, Conversation, is_parts
from tokenmill.engine.tokenizers.info import TokenizerInfo


class _AddedToken(msgspec.Struct):
    id: int
    content: str
    special: bool = False
    rstrip: bool = False


class _Model(msgspec.Struct):
    vocab: msgspec.Raw


class TokenizerFile(msgspec.Struct):
    """Parts of a tokenizer.json. The whole of a large one would take hundreds of megabytes."""

    model: _Model
    added_tokens: list[_AddedToken] = []
    pre_tokenizer: Any = None
    decoder: Any = None

    @classmethod
    def read(cls, folder: Path) -> "TokenizerFile":
        return msgspec.json.decode((folder / "tokenizer.json").read_text("utf-8-sig"), type=cls)


def any_of(strings: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of them that starts first, as a tokenizer does its added tokens."""
    return re.compile("|".join(map(re.escape, sorted(strings, key=len, reverse=True))) or "(?!)")


class Renderer:
    def __init__(self, tokenizer: Tokenizer, source: str, train_on: str, eos: str | None, day: date | None) -> None:
        """`source` and `eos` take the place of the tokenizer's own template and EOS."""
        name, self.folder, self._train_on = tokenizer.name, Path(tokenizer.folder), train_on
        self.info = TokenizerInfo.read(self.folder)
        if self.info.kind not in ("backend", "json"):
            raise TokenmillError(
                f"--chat needs a Hugging Face tokenizer with a tokenizer.json, which {name} is not. "
                "Give the model's Hub id or folder as --tokenizer."
            )
        config = msgspec.json.decode((self.folder / "tokenizer_config.json").read_bytes())
        sources = {"default": source} if source else _saved_templates(self.folder, config)
        if "default" not in sources:
            raise TokenmillError(
                f"The tokenizer {name} has no chat template. Give one with --chat-template FILE, "
                "or use the tokenizer of an instruction-tuned model."
            )
        self.prints_date = any("strftime_now" in text for text in sources.values())
        added = TokenizerFile.read(self.folder).added_tokens
        marks = any_of(token.content for token in added if not token.content.isspace())
        variables = _token_variables(config) | ({"eos_token": eos} if eos else {})
        try:
            self._templates = {
                kind: _StudiedTemplate(text, variables, day or date.today(), marks, masked=train_on != "all")
                for kind, text in sources.items()
            }
        except jinja2.TemplateSyntaxError as error:
            raise TokenmillError(f"Line {error.lineno} of the chat template is not Jinja: {error.message}") from None
        except BadConversation as error:
            raise TokenmillError(f"Given two questions with their replies, {error}. Check the template.") from None
        except RepliesNotFound as error:
            raise TokenmillError(
                f"The assistant's replies cannot be found in this chat template's text: {error}. Put "
                "{% generation %} and {% endgeneration %} around each in a copy for --chat-template, "
                "or pass --train-on all."
            ) from None
        turn_marks = {mark for studied in self._templates.values() for mark in studied.turn_marks}
        # A single character has no other spelling.
        self.controls = {
            token.content: token.id
            for token in added
            if (token.special or token.content in turn_marks) and len(token.content) > 1
        }
        """What only the template may write: special tokens, and other added tokens that open or close turns."""

    def render(self, conversation: Conversation, *, plain: bool) -> tuple[str, list[Span]]:
        """The text, and its spans to train on. A `plain` conversation has only strings for content."""
        studied = self._templates["tool_use" if conversation.tools and "tool_use" in self._templates else "default"]
        if not plain and not studied.takes_parts:
            conversation = _with_parts_joined(conversation)
        rendering = studied.template.render(*conversation)
        if studied.replies is None:
            return rendering.text, [(0, len(rendering.text))]
        return rendering.text, studied.replies.find(conversation, rendering, last=self._train_on == "last")


class _StudiedTemplate:
    """One template, and what made-up conversations show of it."""

    def __init__(self, source: str, variables: dict[str, str], day: date, marks: re.Pattern[str], masked: bool) -> None:
        self.template = template = Template(source, variables, day)
        try:
            opening, text = [], template.render(replies.PLAIN).text
        except BadConversation:
            opening, text = [replies.SYSTEM], template.render([replies.SYSTEM, *replies.PLAIN]).text
        if replies.ASKED_AGAIN not in text or replies.REPLIED_AGAIN not in text:
            raise BadConversation("the chat template leaves out what they say")
        bos, eos = variables.get("bos_token", ""), variables.get("eos_token", "")
        self.replies = Replies(template, opening, marks, bos, eos) if masked else None
        # Some tokenizers do not call their turn marks special. Tags around reasoning belong in a reply's own text.
        between = text[max(text.find(replies.ASKED), 0) : text.find(replies.ASKED_AGAIN)]
        self.turn_marks = [mark for mark in marks.findall(between) if "think" not in mark.lower()]
        self.takes_parts = False
        with suppress(BadConversation):
            parts = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in replies.PLAIN]
            written = template.render(opening + parts).text
            self.takes_parts = "'type'" not in written and all(turn["content"] in written for turn in replies.PLAIN)


def _with_parts_joined(conversation: Conversation) -> Conversation:
    """A template that expects strings would print a list of parts as Python does, or drop it."""
    messages = list(conversation.messages)
    for index, message in enumerate(messages):
        if is_parts(message.get("content")):
            messages[index] = message | {"content": "".join(part["text"] for part in message["content"])}
    return Conversation(messages, conversation.tools)


def _saved_templates(folder: Path, config: dict[str, Any]) -> dict[str, str]:
    saved = config.get("chat_template") or []
    found = {"default": saved} if isinstance(saved, str) else {item["name"]: item["template"] for item in saved}
    files = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
    found |= {kind: (folder / file).read_text("utf-8") for kind, file in files.items() if (folder / file).is_file()}
    return {kind: found[kind] for kind in files if kind in found}


def _token_variables(config: dict[str, Any]) -> dict[str, str]:
    """bos_token and its like."""
    named = {key: value for key, value in config.items() if key.endswith("_token")}
    for group in ("extra_special_tokens", "model_specific_special_tokens"):
        if isinstance(config.get(group), dict):
            named |= config[group]
    named = {key: value.get("content") if isinstance(value, dict) else value for key, value in named.items()}
    return {key: value for key, value in named.items() if isinstance(value, str)}
