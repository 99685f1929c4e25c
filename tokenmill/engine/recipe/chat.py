"""Options for conversations."""

from tokenmill.engine.recipe.base import Options


class ChatOptions(Options):
    """Conversations"""

    chat: bool = False
    """Read conversations, render them with the chat template, and write loss masks."""
