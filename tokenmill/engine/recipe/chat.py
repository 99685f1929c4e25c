"""Options for conversations."""

from datetime import date
from typing import Literal

from pydantic import Field

from tokenmill.engine.recipe.base import Location, Options


class ChatOptions(Options):
    """Conversations"""

    chat: bool = False
    """Read conversations, render them with the chat template, and write loss masks."""
    chat_template: Location | None = Field(None, min_length=1)
    """A Jinja file to render conversations with, in place of the tokenizer's template."""
    train_on: Literal["assistant", "last", "all"] = "assistant"
    """What the model learns from: every reply, the last reply, or every token."""
    chat_date: date | None = None
    """The day, such as 2025-01-31, for a template that prints today's. By default, that of the folder's first build."""
