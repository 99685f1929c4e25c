"""Options for conversations."""

from datetime import date
from typing import TYPE_CHECKING, Literal, Self, cast

from pydantic import Field, model_validator

from tokenmill.engine.recipe.base import Location, Options

if TYPE_CHECKING:
    from tokenmill.engine.recipe import Recipe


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

    @model_validator(mode="after")
    def _check_chat_options(self) -> Self:
        recipe = cast("Recipe", self)
        if not self.chat and (self.chat_template or self.chat_date or self.train_on != "assistant"):
            raise ValueError("--chat-template, --chat-date and --train-on are for conversations, so they need --chat")
        if self.chat:
            conflicts = {
                "--target": recipe.paired,
                "--truncate-chars": recipe.truncate_chars,
                "--keep-blank": recipe.keep_blank != "none",
                "--bos": recipe.bos,
            }
            for option, given in conflicts.items():
                if given:
                    raise ValueError(f"{option} cannot be combined with --chat, where the template makes the text")
        return self
