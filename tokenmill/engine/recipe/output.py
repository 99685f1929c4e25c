"""Options that say how rows are made and written."""

from typing import Literal, get_args

from pydantic import Field, field_validator

from tokenmill.engine.recipe.base import Location, Options
from tokenmill.engine.recipe.languages import language_code

FormatName = Literal["megatron", "arrow", "parquet", "tfrecord", "nemo-tar", "sentences", "nanogpt", "datatrove"]
PackingName = Literal["none", "concat", "chunk", "best-fit", "bert", "batches"]
"""Each name is that of a module in formats/ or packing/. The first of each list is the default."""
NO_PACKING = get_args(PackingName)[0]


class OutputOptions(Options):
    """Output"""

    out: Location = Field(min_length=1)
    """The folder to build into."""
    format: FormatName = get_args(FormatName)[0]
    """The file format."""
    pack: PackingName | None = None
    """How documents become rows. By default bert for tfrecord, batches for nemo-tar, concat (best-fit for
    conversations) for arrow and parquet with --seq-len, and otherwise none."""
    seq_len: int | None = Field(None, ge=1, le=1 << 21)
    """The length of a row."""
    pad: bool | None = None
    """Fill short rows up to --seq-len. On by default where the format has a mask, except for conversations."""

    files: int | None = Field(None, ge=1, le=100_000)
    """Files per split. By default one for megatron and nanogpt, and otherwise as many as keep each to about 1 GB,
    or 128 MB for parquet."""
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

    def pattern_in(self, split: str) -> str | None:
        return (split != "train" and self.held_out_pattern) or self.file_pattern
