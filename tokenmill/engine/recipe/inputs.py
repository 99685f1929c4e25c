"""Options that say what is read."""

import codecs
import io
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, WithJsonSchema, model_validator

from tokenmill.engine.recipe.base import Location, OneOrMore, Options
from tokenmill.engine.recipe.urls import without_credentials

InputFormat = Literal["jsonl", "json", "parquet", "arrow", "csv", "tsv", "text"]
TextUnit = Literal["file", "line", "block"]
Quoting = Literal["csv", "none"]

FETCHING_OPTIONS = frozenset({"settle", "hub_cache_dir"})
"""Input options that cannot change what a given list of files gives."""

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _in_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", value.lower())
    if not match or match[2] not in _SECONDS:
        raise ValueError("give a time such as 90s, 5m or 2h")
    return float(match[1]) * _SECONDS[match[2]]


def _codec_name(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise ValueError(f"there is no text encoding {name!r}; examples are cp1252, utf-16 and shift_jis") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def with_underscores(values: dict[Any, Any]) -> dict[str, Any]:
    """Keys may be written with dashes, as the options are."""
    renamed: dict[str, Any] = {}
    for key, value in values.items():
        if (name := str(key).replace("-", "_")) in renamed:
            raise ValueError(f"{name!r} is set twice, once with dashes")
        renamed[name] = value
    return renamed


Names = Annotated[list[Annotated[str, Field(min_length=1)]], OneOrMore]
Encoding = Annotated[str, AfterValidator(_codec_name)]
Duration = Annotated[float, BeforeValidator(_in_seconds), WithJsonSchema({"type": ["string", "number"]})]


class InMemory:
    """Holds a Dataset or DataFrame in the caller's process. It is never copied, and never sent to a worker."""

    def __init__(self, data: Any = None) -> None:
        self.data = data

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return InMemory, ()

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _memory_kind(value: Any) -> str | None:
    """Goes by the names of its classes, so that neither library is imported."""
    for kind in type(value).__mro__:
        library = kind.__module__.partition(".")[0]
        if (library, kind.__name__) in (("pandas", "DataFrame"), ("datasets", "Dataset"), ("datasets", "DatasetDict")):
            return kind.__name__
    return None


class Source(Options):
    """One place to read from. What it leaves unset comes from the recipe."""

    path: Location = Field(min_length=1)
    """A file, folder, glob, URL or hf://datasets/OWNER/NAME."""
    field: Names | None = Field(None, min_length=1)
    """This source's names for the recipe's fields."""
    target: Location | None = Field(None, min_length=1)
    """This source's other side: a line-aligned file, or a field of the same record."""
    language: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")
    """In a multilingual corpus, the language that sets this source apart."""
    weight: float | None = Field(None, gt=0)
    """This source's share of the training tokens, relative to the others."""
    config: str | None = None
    """The configuration of this Hub data set."""
    split: Names | None = None
    """Which of this source's own splits to read."""
    revision: str | None = None
    """The branch, tag or commit of this Hub data set."""
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    """The checksum that the one file at this URL must have."""
    input_format: InputFormat | None = None
    """How to read this source's files, whatever their names."""
    text_unit: TextUnit | None = None
    """What one document is in this source's text files."""
    encoding: Encoding | None = None
    """The encoding of this source's files."""
    quoting: Quoting | None = None
    """Whether quote marks in this source's CSV or TSV files enclose cells."""
    column_names: Names | None = None
    """The columns of this source's CSV or TSV files, if they have no header row."""
    subsample: float | None = Field(None, gt=0, le=1)
    """The fraction of this source's documents to keep."""
    sample_size: int | None = Field(None, ge=1)
    """The exact number of this source's training documents to keep, drawn at random."""
    limit: int | None = Field(None, ge=1)
    """How many of this source's first documents to keep."""

    _memory: InMemory = PrivateAttr(default_factory=InMemory)

    @model_validator(mode="wrap")
    @classmethod
    def _from_path_or_data(cls, value: Any, validate: Any) -> Any:
        if isinstance(value, Source):
            return value
        values = value if isinstance(value, dict) and not _memory_kind(value) else {"path": value}
        values = with_underscores(values)
        data = values.get("path")
        if not (kind := _memory_kind(data)):
            return validate(values)
        source = validate(values | {"path": f"memory://{kind}"})
        source._memory = InMemory(data)
        return source

    @property
    def data(self) -> Any:
        """The Dataset or DataFrame that was given in place of a path."""
        return self._memory.data

    def public(self) -> Self:
        target = self.target and without_credentials(self.target)
        copy = self.model_copy(update={"path": without_credentials(self.path), "target": target})
        copy._memory = InMemory()
        return copy


class InputOptions(Options):
    """Input"""

    sources: Annotated[list[Source], OneOrMore] = Field(min_length=1, max_length=1 << 16)
    """Files, folders, globs, URLs or hf://datasets/OWNER/NAME."""
    field: Names = Field(["text"], min_length=1)
    """The field that holds the text. Repeatable; dots reach nested keys."""
    target: Location | None = Field(None, min_length=1)
    """The other side of a parallel corpus: a line-aligned file, or a field of the same record."""
    sentence_lists: bool = False
    """Let a JSON field hold a list of sentences, each of which becomes a sequence. For --format megatron."""
    input_format: InputFormat | None = None
    """How to read the files. By default each file's name says, and an unknown ending means text."""
    text_unit: TextUnit | None = None
    """What one document is in a text file; blocks lie between blank lines. By default the whole file, but a line
    for pairs, batches and Hub data sets."""
    encoding: Encoding = "utf-8"
    """The encoding of text, CSV and JSON files."""
    quoting: Quoting | None = None
    """Whether quote marks in CSV or TSV enclose cells, or are text. Unset, they enclose cells, but the build stops
    where a TSV file can be read both ways."""
    column_names: Names | None = None
    """The columns of a CSV or TSV file that has no header row. Repeatable."""
    config: str | None = None
    """The configuration of a Hub data set."""
    revision: str | None = None
    """The branch, tag or commit of a Hub data set."""
    split: Names | None = None
    """Which of a source's own splits to read, or "all". Repeatable. By default, train."""
    keep_splits: bool = False
    """Send a source's own validation and test splits to those splits of the output."""
    streaming: bool = False
    """Read remote files without keeping them, and stop reading at --limit instead of counting what is left."""
    hub_cache_dir: Location | None = None
    """Where Hub data sets are kept, if not in the usual Hugging Face cache."""
    settle: Duration | None = Field(None, ge=0)
    """Leave files modified within this time, such as 5m, for the next run. Off by default; 5m on a schedule."""
    on_bad_record: Literal["fail", "skip"] = "fail"
    """Stop at a record that cannot be read, or list it in rejects.jsonl and go on."""
    keep_blank: Literal["none", "whitespace", "all"] = "none"
    """Blank texts are dropped and counted, unless this keeps those that hold whitespace, or all."""
    truncate_chars: int | None = Field(None, ge=1)
    """Cut every text to this many characters, and count what is lost."""
    min_chars: int | None = Field(None, ge=1)
    """Leave out documents with fewer characters. Applies to each side of a pair."""
    max_chars: int | None = Field(None, ge=1)
    """Leave out documents with more characters. Applies to each side of a pair."""
    subsample: float | None = Field(None, gt=0, le=1)
    """Keep about this fraction of the documents, chosen by a hash of their text."""
    sample_size: int | None = Field(None, ge=1)
    """Keep exactly this many training documents of each source, drawn at random, or all if it has fewer."""
    held_out_sample_size: int | None = Field(None, ge=1)
    """The same for a source's own validation and test splits, with --keep-splits."""
    subsample_seed: int = Field(0, ge=0, lt=1 << 63)
    """Seeds --subsample and --sample-size."""
    limit: int | None = Field(None, ge=1)
    """Keep only this many documents from the start of each source, and of each split that is kept."""

    def option(self, source: Source, name: str) -> Any:
        """A source's own value of an option, or else the recipe's."""
        own = getattr(source, name)
        return getattr(self, name) if own is None else own

    @property
    def paired(self) -> bool:
        return self.target is not None or any(source.target for source in self.sources)

    def without_credentials(self) -> dict[str, Any]:
        """The options that may hold a URL, with its credentials removed."""
        target = self.target and without_credentials(self.target)
        return {"sources": [source.public() for source in self.sources], "target": target}
