"""Options that say how rows are made and written."""

from typing import TYPE_CHECKING, Literal, Self, cast

from pydantic import Field, field_validator, model_validator

from tokenmill.engine.recipe import output_rules
from tokenmill.engine.recipe.base import Location, Options
from tokenmill.engine.recipe.languages import language_code

if TYPE_CHECKING:
    from tokenmill.engine.recipe import Recipe

FormatName = Literal["megatron", "arrow", "parquet", "tfrecord", "nemo-tar", "sentences", "nanogpt", "datatrove"]
PackingName = Literal["none", "concat", "chunk", "best-fit", "bert", "batches"]


class OutputOptions(Options):
    """Output"""

    out: Location = Field(min_length=1)
    """The folder to build into."""
    format: FormatName = "megatron"
    """The file format."""
    pack: PackingName | None = None
    """How documents become rows. By default bert for tfrecord, batches for nemo-tar, concat (best-fit for
    conversations) for arrow and parquet with --seq-len, and otherwise none."""
    seq_len: int | None = Field(None, ge=1, le=1 << 21)
    """The length of a row."""
    pad: bool | None = None
    """Fill short rows up to --seq-len. On by default where the format has a mask, except for conversations."""

    files: int | None = Field(None, ge=1, le=100_000)
    """Files per split. By default one for megatron and nanogpt, and otherwise up to about 1 GB each."""
    held_out_files: int | None = Field(None, ge=1, le=100_000)
    """Files for each of the validation and test splits, if not as --files."""
    name: str = Field("data", pattern=r"^[^/\\\x00]+$", max_length=200)
    """The start of the data files' names."""
    file_pattern: str | None = None
    """The data files' names, if not the format's own, such as {name}-{i:05d}.tfrecord. It may use {name}, {split},
    {count}, and the file's number as {i} (from 0) or {n} (from 1)."""
    held_out_pattern: str | None = None
    """The same for the validation and test splits, if not as --file-pattern."""
    flat: bool = False
    """Put the data files in the output folder itself, not in a folder per split."""

    special_tokens_mask: bool = False
    """For arrow and parquet: add a column that is 1 on padding and on the special tokens put around a text."""
    token_type_ids: bool = False
    """For arrow and parquet: add a column of segment ids. --pack bert always does."""
    position_ids: bool = False
    """For arrow and parquet: add a column of positions, which start again with each document in a row."""
    torch_format: bool = False
    """For arrow: have `load_from_disk` return PyTorch tensors."""
    overlong: Literal["drop", "truncate"] = "drop"
    """What becomes of a conversation that is longer than --seq-len. Either way it is counted."""
    pad_to_multiple: int = Field(1, ge=1, le=1 << 16)
    """Pad each conversation to a multiple of this many tokens, for context parallelism."""

    split_sentences: bool = False
    """For megatron: write one sequence for each sentence."""
    frame_sentences: bool = False
    """With --split-sentences: put the tokenizer's own special tokens around every sentence."""
    sentence_spaces: Literal["before", "after", "none"] = "before"
    """Where the whitespace between sentences goes for the tokenizer: before each, after each, or nowhere."""
    splitter: Literal["sentencex", "punkt"] = "sentencex"
    """What finds sentences. punkt is NLTK's, and needs its data or --train-punkt."""
    train_punkt: bool = False
    """Train Punkt on a sample of the corpus instead of using NLTK's model."""
    language: str = "en"
    """The language whose rules split sentences, as an ISO 639 code."""
    double_sep: bool = False
    """For --pack bert: put two separators between the segments, as RoBERTa does."""
    constant_segment_ids: bool = False
    """For --pack bert: give both segments the id 0, for models with one segment type."""
    short_rows: float = Field(0.05, ge=0, le=1)
    """For --pack bert: the share of documents whose rows get a random shorter length."""

    tokens_in_batch: int = Field(8192, ge=1, le=1 << 22)
    """For --pack batches: the most tokens in a batch, both sides and padding included."""
    batches_per_tar: int = Field(1000, ge=1)
    """For nemo-tar without --files: the most batches in a tar."""
    world_size: int = Field(1, ge=1, le=100_000)
    """For nemo-tar: make the number of training tars a multiple of this many ranks."""

    _read_language = field_validator("language")(language_code)

    @model_validator(mode="after")
    def _check_output_options(self) -> Self:
        recipe = cast("Recipe", self)
        if self.format == "sentences":
            counts = [name for name in ("min_tokens", "max_tokens", "token_budget") if getattr(recipe, name)]
            if counts and recipe.tokenizer not in (None, "bytes"):
                raise ValueError(
                    f"--format sentences tokenizes nothing, so --{counts[0].replace('_', '-')} would count bytes, not "
                    f"the tokens of {recipe.tokenizer}. To count bytes, leave out --tokenizer."
                )
            # It writes text. A recipe file may still name the tokenizer that its other formats need.
            recipe.tokenizer = None
        if self.format in output_rules.STREAMS and self.pack == "concat":
            # The documents already lie end to end, and the trainer cuts the rows.
            self.pack = self.seq_len = None
        output_rules.check(recipe)
        return self

    @property
    def packing(self) -> PackingName:
        if self.pack:
            return self.pack
        if self.format in output_rules.TABLES and self.seq_len:
            return "best-fit" if cast("Recipe", self).chat else "concat"
        return output_rules.PACKINGS[self.format][0]

    @property
    def by_sentence(self) -> bool:
        """Whether documents are stored as their sentences."""
        return self.split_sentences or self.format == "sentences" or self.packing == "bert"

    @property
    def padded(self) -> bool:
        """Whether every row is filled up to `seq_len`."""
        if self.pad is None:
            return bool(self.seq_len) and self.format != "megatron" and not cast("Recipe", self).chat
        return self.pad

    def files_in(self, split: str) -> int | None:
        """How many files a split must have, unless that follows from its size."""
        asked = (split != "train" and self.held_out_files) or self.files
        return asked or (1 if self.format in ("megatron", "nanogpt") else None)

    def pattern_in(self, split: str) -> str | None:
        return (split != "train" and self.held_out_pattern) or self.file_pattern
