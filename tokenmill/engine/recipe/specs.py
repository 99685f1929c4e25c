"""What formats and packings declare. The recipe's rules, defaults and messages follow from it."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import ClassVar, get_args

from tokenmill.engine.recipe.output import FormatName, OutputOptions, PackingName


class FormatSpec:
    packings: ClassVar[tuple[PackingName, ...]]
    """Those that it can express, its default first."""
    implied_packings: ClassVar[tuple[PackingName, ...]] = ()
    """Those that its trainer does itself, so that asking for one changes nothing."""
    options: ClassVar[tuple[str, ...]] = ()
    """Those that it takes, of the options that not every format does."""
    holds_text = False
    """It writes the text itself, as sentences, and takes no tokenizer."""
    holds_loss_masks = False
    holds_pairs = False
    id_limit = 1 << 32
    """The lowest id that it cannot hold."""
    bare_ids = False
    """Its trainer reads one stream of ids, with no mask for padding."""
    needs_padding = False
    files_per_field = False
    default_files: ClassVar[int | None] = None
    """How many files a split gets, unless that follows from its size."""
    folder_per_split = False
    """Its trainer finds a split by a file of fixed name."""
    split_in_names = False
    for_translation = False
    """It keeps the sources' languages apart, and trains a tokenizer if none is named."""
    tf_features: ClassVar[tuple[str, ...]] = ()
    """If TensorFlow reads its files itself: the features of a record."""

    @classmethod
    def default_packing(cls, seq_len: int | None, chat: bool) -> PackingName:
        return cls.packings[0]


class PackingSpec:
    options: ClassVar[tuple[str, ...]] = ()
    """Those that it takes, of the options that not every packing does."""
    needs_seq_len = False
    """It cuts documents to rows of that length."""
    takes_chat = False
    """It leaves a conversation whole."""
    cuts_apart = False
    """It cuts each document on its own, so that short ones leave their rows nearly empty."""
    shares_rows = False
    """A row may hold several documents."""
    continuous = False
    """Rows run on from one document into the next, so that only the last one is short."""
    lists_documents = False
    """Trainers need the lengths of each row's documents."""
    two_segments = False
    by_sentence = False
    by_line = False
    """Each line of a text file is a document, unless the recipe says otherwise."""
    adds_bos = False
    drops_long = False
    """It leaves out documents that are too long, even if they are not conversations."""

    @staticmethod
    def min_seq_len(options: OutputOptions) -> int:
        return 1


@cache
def plug_in(package: str, name: str) -> ModuleType:
    """Loaded on demand, so that showing the help loads none."""
    return import_module(f"tokenmill.engine.{package}.{name.replace('-', '_')}")


def format_spec(name: str) -> type[FormatSpec]:
    return plug_in("formats", name).FORMAT


def packing_spec(name: str) -> type[PackingSpec]:
    return plug_in("packing", name).PACKING


def formats_that(can: Callable[[type[FormatSpec]], object]) -> str:
    """Their names, for a message. This loads them all."""
    return _either([name for name in get_args(FormatName) if can(format_spec(name))])


def packings_that(can: Callable[[type[PackingSpec]], object]) -> str:
    return _either([name for name in get_args(PackingName) if can(packing_spec(name))])


def _either(names: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
