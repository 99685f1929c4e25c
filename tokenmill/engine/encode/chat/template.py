"""A chat template in the sandbox that transformers gives it, which also notes where in the text things happen."""

import json
from collections.abc import Callable, Mapping
from datetime import date
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.sources.readers.conversations import BadConversation, Message

Span = tuple[int, int]

_MAX_SIZE = 1 << 20
# With their spaces, these are names that no template can write.
_TRACE, _NOTE_TURN = "the trace", "note turn"
_BUFFERED = (nodes.Macro, nodes.AssignBlock, nodes.FilterBlock)


class Rendering(NamedTuple):
    text: str
    turns: list[Span]
    """What the template's main loop wrote for each of the assistant's messages."""
    tagged: list[Span]
    """What generation tags enclose."""


class _Trace:
    __slots__ = ("blocks", "tags", "turns")

    def __init__(self) -> None:
        self.blocks: list[str] = []
        self.turns: list[tuple[int, bool]] = []
        self.tags: list[tuple[int, int]] = []


@jinja2.pass_context
def _note_turn(context: Context, item: Any) -> None:
    trace = context.parent[_TRACE]
    trace.turns.append((len(trace.blocks), type(item) is dict and item.get("role") == "assistant"))


class _GenerationTags(Extension):
    tags = {"generation"}  # noqa: RUF012 - the base class declares it

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_enclose"), [], [], body, lineno=line)

    @jinja2.pass_context
    def _enclose(self, context: Context, caller: Callable[[], str]) -> str:
        trace, text = context.parent[_TRACE], caller()
        trace.tags.append((len(trace.blocks), len(text)))
        return text


class _Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTags, loopcontrols])
        self.filters |= {"tojson": _to_json, _NOTE_TURN: _note_turn}
        self._verdicts: dict[tuple[type, str], bool] = {}

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Remembered, since the verdict takes longer than the rest of a turn and depends on these two alone."""
        key = type(obj), attr
        if key not in self._verdicts:
            self._verdicts[key] = super().is_safe_attribute(obj, attr, value)
        return self._verdicts[key]


def read_template(path: Path) -> str:
    if not path.is_file():
        raise TokenmillError(f"There is no file at --chat-template {str(path)[:200]}. Check the path.")
    if not 0 < path.stat().st_size <= _MAX_SIZE:
        raise TokenmillError(f"{path} is empty or over 1 MB, so it is no chat template. Check --chat-template.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise TokenmillError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _note_turns(node: nodes.Node) -> None:
    """Make each outermost loop that writes text report the start of every round, and its own end."""
    for field, children in node.iter_fields(only=("body", "elif_", "else_")):
        noted: list[nodes.Node] = []
        for child in children:
            noted.append(child)
            if isinstance(child, nodes.For):
                if isinstance(child.target, nodes.Name) and child.find(nodes.Output):
                    child.body.insert(0, _note(nodes.Name(child.target.name, "load")))
                    noted.append(_note(nodes.Const(None)))
            elif not isinstance(child, _BUFFERED):
                _note_turns(child)
        setattr(node, field, noted)


def _note(item: nodes.Expr) -> nodes.Node:
    # A filter, since the sandbox spends microseconds on every call of a function.
    return nodes.ExprStmt(nodes.Filter(item, _NOTE_TURN, [], [], None, None)).set_lineno(1)


class Template:
    def __init__(self, source: str, variables: Mapping[str, str], today: date) -> None:
        """Raises jinja2.TemplateSyntaxError."""
        sandbox = _Sandbox()
        tree = sandbox.parse(source)
        self.has_tags = any(isinstance(call.node, nodes.ExtensionAttribute) for call in tree.find_all(nodes.Call))
        _note_turns(tree)
        self._template = sandbox.from_string(tree.set_environment(sandbox))  # type: ignore[arg-type]
        functions = {"raise_exception": _raise_exception, "strftime_now": today.strftime}
        self._variables = {**sandbox.globals, **functions, **variables, "documents": None}

    def render(self, messages: list[Message], tools: Any = None, *, prompting: bool = False) -> Rendering:
        trace, template = _Trace(), self._template
        given = {"messages": messages, "tools": tools, "add_generation_prompt": prompting, _TRACE: trace}
        context = Context(template.environment, self._variables | given, None, template.blocks)
        try:
            # The list grows as the template runs, so its length tells the notes where they are.
            trace.blocks.extend(template.root_render_func(context))
            text = "".join(trace.blocks)
        except Exception as error:  # A template can raise whatever its expressions do.
            raise BadConversation(f"the chat template rejects it: {str(error)[:300]}") from None
        at = [0, *accumulate(map(len, trace.blocks))]
        turns = [
            (at[start], at[stop])
            for (start, is_reply), (stop, _) in pairwise(trace.turns)
            if is_reply and at[start] < at[stop]
        ]
        return Rendering(text, turns, [(at[block], at[block] + length) for block, length in trace.tags])
