"""Where the assistant's replies are in rendered text.

Generation tags say so, where a template has them. Otherwise a reply is its turn, less the header that prompts it and
whatever follows the token that ends it. Made-up conversations show what those are, and prove the method.
"""

import os.path
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tokenmill.engine.encode.chat.template import Rendering, Span, Template
from tokenmill.engine.sources.readers.conversations import BadConversation, Conversation, Message

TurnFinder = Callable[[Conversation, Rendering], list[Span]]

# Every text of a made-up conversation is a word that tells who wrote it.
ASKED, REPLIED, ASKED_AGAIN, REPLIED_AGAIN = "Qxhuman1", "Qxreply1", "Qxhuman2", "Qxreply2"
_ARGUMENT = "Qxreply3"
_WORD = re.compile(r"Qx(human|reply)\d")
SYSTEM = {"role": "system", "content": "Qxhuman0"}
PLAIN = [
    {"role": role, "content": word}
    for role, word in zip(["user", "assistant"] * 2, [ASKED, REPLIED, ASKED_AGAIN, REPLIED_AGAIN], strict=True)
]


def _with_tools(opening: list[Message], arguments: Any) -> Conversation:
    parameters = {"type": "object", "properties": {"q": {"type": "string", "description": "q"}}, "required": ["q"]}
    tool = {"type": "function", "function": {"name": "find", "description": "Qxhuman3", "parameters": parameters}}
    call = {"id": "call00001", "type": "function", "function": {"name": "find", "arguments": arguments}}
    asking: Message = {"role": "assistant", "content": "", "tool_calls": [call]}
    answer = {"role": "tool", "name": "find", "tool_call_id": "call00001", "content": "Qxhuman4"}
    return Conversation([*opening, PLAIN[0], asking, answer, *PLAIN[1:]], [tool])


class RepliesNotFound(Exception):
    pass


class Replies:
    def __init__(self, template: Template, opening: list[Message], marks: re.Pattern[str], bos: str, eos: str) -> None:
        """`opening` is what the template wants before a question, and `marks` matches the added tokens."""
        self._template, self._marks, self._bos, self._eos = template, marks, bos, eos
        self._headers: list[str] = []
        self._endings: dict[str, int] = {}
        """How a turn may end, and how many of those characters come after the reply."""
        self._ends_with_next_mark = self._omits_calls = False
        self._finder: TurnFinder = self._noted_turns
        self._tool_finder: TurnFinder | None = self._noted_turns
        if template.has_tags:
            if not self._tags_enclose_replies(opening):
                raise RepliesNotFound("its generation tags do not enclose them")
            return
        plain = [Conversation(PLAIN), Conversation([SYSTEM, *PLAIN])]
        with_tools = [_with_tools(opening, arguments) for arguments in ({"q": _ARGUMENT}, f'{{"q": "{_ARGUMENT}"}}')]
        finders = self._noted_turns, self._growing_turns
        for self._finder in finders:
            with suppress(BadConversation):
                if self._learn(opening) and all(self._proves(self._finder, example) for example in plain):
                    break
        else:
            raise RepliesNotFound("it does not write each of them as a turn of its own")
        proven = (finder for finder in finders if all(self._proves(finder, example) for example in with_tools))
        self._tool_finder = next(proven, None)
        self._omits_calls = all(self._omits_call(example) for example in with_tools)

    def find(self, conversation: Conversation, rendering: Rendering, *, last: bool = False) -> list[Span]:
        if self._template.has_tags:
            spans = rendering.tagged
            if last and rendering.turns:
                # One reply may have several tags, around its reasoning, text and calls.
                return [span for span in spans if span[0] >= rendering.turns[-1][0]] or spans[-1:]
            return spans[-1:] if last else spans
        finder = self._finder
        if self._tool_finder != finder and conversation.uses_tools:
            if self._tool_finder is None:
                raise BadConversation(
                    "the chat template mixes tools' results into replies, so it needs generation tags"
                )
            finder = self._tool_finder
        turns = finder(conversation, rendering)
        if last:
            turns = turns[-1:]
        if self._omits_calls and conversation.uses_tools:
            # All that is left of such a reply is its ending, which would teach the model to say nothing.
            replies = [message for message in reversed(conversation.messages) if message["role"] == "assistant"]
            pairs = zip(reversed(turns), replies, strict=False)
            turns = [turn for turn, reply in pairs if reply.get("content") or "tool_calls" not in reply][::-1]
        return [self._reply_in(rendering.text, *turn) for turn in turns]

    @staticmethod
    def _noted_turns(conversation: Conversation, rendering: Rendering) -> list[Span]:
        return rendering.turns

    def _growing_turns(self, conversation: Conversation, rendering: Rendering) -> list[Span]:
        """For a template with no plain loop: what each reply adds to the text of the messages before it."""
        messages, text = conversation.messages, rendering.text

        def length_of(count: int) -> int:
            start = self._template.render(messages[:count], conversation.tools).text if count else ""
            for candidate in (start, start.removesuffix(self._eos)):
                if text.startswith(candidate):
                    return len(candidate)
            raise BadConversation("the chat template rewrites its earlier turns, so it needs generation tags")

        replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        return [(length_of(index), length_of(index + 1)) for index in replies]

    def _reply_in(self, text: str, start: int, stop: int) -> Span:
        for header in self._headers:
            if text.startswith(header, start, stop):
                start += len(header)
                break
        else:
            # A first turn may open with BOS or a default system prompt; one after a tool's may have no header.
            header = self._headers[-1]
            found = text.find(header, start, stop)
            shared = _shared_start(header, text[start : start + len(header)])
            start = found + len(header) if found >= 0 else start + len(shared)

        if self._ends_with_next_mark and (mark := self._marks.match(text, stop)):
            return start, mark.end()
        for ending, after in self._endings.items():
            if text.endswith(ending, start, stop):
                return start, stop - after
        return start, start + len(text[start:stop].rstrip())

    def _learn(self, opening: list[Message]) -> bool:
        """Find the headers and endings, from an earlier reply and from a last one."""
        headers, self._endings, self._ends_with_next_mark = set(), {}, False
        prompt = self._template.render(opening + PLAIN[:1], prompting=True).text
        prompts = prompt != self._template.render(opening + PLAIN[:1]).text
        for messages in (opening + PLAIN, opening + PLAIN[:2]):
            rendering = self._template.render(messages)
            text, turns = rendering.text, self._finder(Conversation(messages), rendering)
            asked, replied = text.find(ASKED), text.find(REPLIED)
            if not turns or not 0 <= asked < turns[0][0] <= replied < turns[0][1]:
                return False
            start, stop = turns[0]
            lead = text[start:replied]
            header = prompt[prompt.find(ASKED) :][start - asked :] if prompts else lead.rstrip(" ")
            headers |= {header, _shared_start(header, lead)}
            tail = text[replied + len(REPLIED) : stop]
            if tail:
                self._endings[tail] = len(tail) - self._ending_length(tail)
            self._ends_with_next_mark |= not tail.strip() and bool(self._marks.match(text, stop))
        self._headers = sorted(headers, key=len, reverse=True)
        self._endings = dict(sorted(self._endings.items(), key=lambda item: -len(item[0])))
        return True

    def _ending_length(self, tail: str) -> int:
        """How much of what follows a reply's text ends it: up to EOS, or else its first run of added tokens."""
        mark = self._marks.search(tail)
        if mark is None:
            return len(tail.rstrip() or tail)
        while mark[0] != self._eos and (following := self._marks.match(tail, mark.end())):
            if following[0] == self._bos != self._eos:
                break
            mark = following
        return mark.end()

    def _proves(self, finder: TurnFinder, conversation: Conversation) -> bool:
        """Whether the replies found hold every word of the assistant's, and no other."""
        try:
            rendering = self._template.render(*conversation)
        except BadConversation:
            return True  # The template will reject real ones of this kind too.
        try:
            spans = [self._reply_in(rendering.text, *turn) for turn in finder(conversation, rendering)]
        except BadConversation:
            return False
        return REPLIED_AGAIN in rendering.text and all(
            _covers(spans, word.start()) == (word[1] == "reply") for word in _WORD.finditer(rendering.text)
        )

    def _omits_call(self, conversation: Conversation) -> bool:
        try:
            return _ARGUMENT not in self._template.render(*conversation).text
        except BadConversation:
            return True

    def _tags_enclose_replies(self, opening: list[Message]) -> bool:
        text, _, spans = self._template.render(opening + PLAIN)
        return _covers(spans, text.find(REPLIED_AGAIN))


def _shared_start(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])  # noqa: RUF071 - these are not paths


def _covers(spans: list[Span], position: int) -> bool:
    return any(start <= position < stop for start, stop in spans)
