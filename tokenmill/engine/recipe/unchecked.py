"""All groups of options in one flat model, with what follows from several of them."""

from typing import Literal

from tokenmill.engine.recipe.chat import ChatOptions
from tokenmill.engine.recipe.inputs import InputOptions
from tokenmill.engine.recipe.output import OutputOptions, PackingName
from tokenmill.engine.recipe.running import RunOptions
from tokenmill.engine.recipe.shaping import ShapingOptions
from tokenmill.engine.recipe.specs import FormatSpec, PackingSpec, format_spec, packing_spec
from tokenmill.engine.recipe.tokenizing import TokenizerOptions
from tokenmill.engine.recipe.training import TrainingOptions


# Pydantic lists the fields of the last base first, hence the reverse order.
class UncheckedRecipe(
    RunOptions, TrainingOptions, ChatOptions, ShapingOptions, OutputOptions, TokenizerOptions, InputOptions
):
    @property
    def columns(self) -> list[str]:
        """The names of the texts that each document has."""
        return ["messages"] if self.chat else ["source", "target"] if self.paired else self.field

    @property
    def units(self) -> Literal["whole", "sentences", "lists", "chat"]:
        """What a column is stored as."""
        if self.chat:
            return "chat"
        return "sentences" if self.by_sentence else "lists" if self.sentence_lists else "whole"

    @property
    def parses_controls(self) -> bool:
        """Whether the encoder turns control strings into ids. A chat template's own must be."""
        return self.chat or self.special_tokens == "parse"

    @property
    def format_spec(self) -> type[FormatSpec]:
        return format_spec(self.format)

    @property
    def packing(self) -> PackingName:
        return self.pack or self.format_spec.default_packing(self.seq_len, self.chat)

    @property
    def packing_spec(self) -> type[PackingSpec]:
        return packing_spec(self.packing)

    @property
    def by_sentence(self) -> bool:
        """Whether documents are stored as their sentences."""
        return self.split_sentences or self.format_spec.holds_text or self.packing_spec.by_sentence

    @property
    def padded(self) -> bool:
        """Whether every row is filled up to `seq_len`."""
        if self.pad is None:
            return bool(self.seq_len) and not self.format_spec.bare_ids and not self.chat
        return self.pad

    def files_in(self, split: str) -> int | None:
        """How many files a split must have, unless that follows from its size."""
        return (split != "train" and self.held_out_files) or self.files or self.format_spec.default_files

    @property
    def weights(self) -> list[float]:
        """One for each source, or none."""
        return self.weight or [source.weight for source in self.sources if source.weight]

    @property
    def mixes(self) -> bool:
        """Whether the build samples its sources. Sources that stay apart leave their weights to the trainer."""
        return bool(self.token_budget) or (len(self.weights) > 1 and not self.separate_sources)

    @property
    def trained_columns(self) -> list[tuple[int, ...]]:
        """For each model to train: the columns that it learns from and encodes."""
        translating = self.paired or self.format_spec.for_translation
        source = self.tokenizer is None and (translating or self.vocab_size is not None)
        if not self.paired:
            return [tuple(range(len(self.columns)))] if source else []
        apart = not self.shared_tokenizer or self.target_vocab_size is not None
        target = self.target_tokenizer is None and (source or self.target_vocab_size is not None)
        if source and target and not apart:
            return [(0, 1)]
        return [(column,) for column, trained in enumerate([source, target]) if trained]
