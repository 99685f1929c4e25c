"""One form for a conversation, whichever shape of record it came in."""

from typing import Any, NamedTuple

import msgspec

from tokenmill.engine.sources.readers.fields import find_field, json_members

Message = dict[str, Any]

ROLES = ("system", "user", "assistant", "tool")
MAX_MESSAGES = 10_000
_SHAREGPT_ROLES = {
    **dict(zip(ROLES, ROLES, strict=True)),
    "human": "user",
    **dict.fromkeys(["gpt", "chatgpt", "model", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "function_response"], "tool"),
}
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class BadConversation(Exception):
    """What is wrong with one record."""


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[dict[str, Any]] | None = None

    @property
    def uses_tools(self) -> bool:
        return any(message["role"] == "tool" or "tool_calls" in message for message in self.messages)


def conversation_at(record: Any, field: str) -> Any:
    """What lies at a field, with the nearest tools and system prompt on the way there."""
    keys, found = find_field(field, record, json_members)
    if found is None:
        return None
    context: dict[str, Any] = {}
    for key in keys:
        context |= {name: record[name] for name in ("tools", "system") if name != key and record.get(name)}
        record = record[key]
    if not isinstance(found, dict):
        return context | {"messages": found}
    return context | {name: value for name, value in found.items() if value is not None}


def read_conversation(record: Any) -> Conversation:
    if isinstance(record, list):
        record = {"messages": record}
    elif not isinstance(record, dict):
        raise BadConversation("a conversation must be an object or a list of messages")
    # A table whose rows come in several shapes has nulls for the others.
    if (turns := record.get("messages")) is not None or (turns := record.get("conversations")) is not None:
        turns = _listed(turns, "messages")
    elif record.get("prompt") is not None and record.get("completion") is not None:
        turns = _side(record["prompt"], "user") + _side(record["completion"], "assistant")
    else:
        raise BadConversation('it has no "messages", no "conversations", and no "prompt" with "completion"')
    if len(turns) > MAX_MESSAGES:
        raise BadConversation(f"it has {len(turns):,} messages, and the limit is {MAX_MESSAGES:,}")

    messages = list(map(_message, turns))
    system = record.get("system")
    if system and isinstance(system, str) and messages and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    tools = _listed(record["tools"], "tools") if record.get("tools") else None
    if tools and not all(isinstance(tool, dict) for tool in tools):
        raise BadConversation('each of its "tools" must be an object')
    return Conversation(messages, tools or None)


def says_something(reply: Message) -> bool:
    content = reply.get("content", "")
    texts = [content] if isinstance(content, str) else [part["text"] for part in content]
    return any(text and not text.isspace() for text in texts) or bool(reply.get("tool_calls") or reply.get("thinking"))


def _decoded(value: Any, name: str) -> Any:
    """Tables often keep what has no fixed schema as a string of JSON."""
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except (msgspec.DecodeError, RecursionError):
        raise BadConversation(f'its "{name}" is a string, but not one of JSON') from None


def _listed(value: Any, name: str) -> list[Any]:
    if not isinstance(value := _decoded(value, name), list):
        raise BadConversation(f'its "{name}" must be a list')
    return value


def _side(value: Any, role: str) -> list[Any]:
    return value if isinstance(value, list) else [{"role": role, "content": value}]


def _message(turn: Any) -> Message:
    if not isinstance(turn, dict):
        raise BadConversation("each message must be an object with a role and content")
    if len(turn) == 2 and turn.get("role") in ROLES and isinstance(turn.get("content"), str):
        return turn
    message = {key: value for key, value in turn.items() if value is not None}
    if "role" not in message and "from" in message:
        message = _from_sharegpt(message)
    role = message.get("role")
    if role not in ROLES:
        raise BadConversation(f"unknown role {str(role)[:40]!r}: the roles are {', '.join(ROLES)}")
    if "content" in message:
        _check_content(role, message["content"])
    elif role != "assistant" or not message.get("tool_calls"):
        raise BadConversation(f"a message from the {role} has no content")
    # Templates disagree on the name, so transformers gives them both.
    if (reasoning := next((message[key] for key in _REASONING_KEYS if key in message), None)) is not None:
        message = {"thinking": reasoning} | message | {"reasoning_content": reasoning}
    return message


def _from_sharegpt(turn: Message) -> Message:
    speaker = str(turn["from"])
    message = {"role": _SHAREGPT_ROLES.get(speaker, speaker)}
    if "value" not in turn:
        return message
    if speaker != "function_call":
        return message | {"content": turn["value"]}
    calls = _decoded(turn["value"], "function_call")
    calls = [{"type": "function", "function": call} for call in (calls if isinstance(calls, list) else [calls])]
    return {**message, "content": "", "tool_calls": calls}


def _check_content(role: str, content: Any) -> None:
    if isinstance(content, str) or (role == "tool" and isinstance(content, dict | list)) or is_parts(content):
        return
    raise BadConversation(f"the content of a message from the {role} must be a string, or a list of text parts")


def is_parts(content: Any) -> bool:
    return isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    )
