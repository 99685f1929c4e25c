"""Files that are published beside a corpus and describe it: licences, statistics, lists of URLs and checksums."""

import re
from posixpath import basename, splitext
from typing import Any

from msgspec import structs

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe.loading import RECIPE_SUFFIXES, is_recipe_file
from tokenmill.engine.sources.backends.base import FoundFile
from tokenmill.engine.sources.download import nearest_copy
from tokenmill.engine.sources.growing import first_bytes
from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.opening import opened
from tokenmill.engine.sources.problems import NO_FIELD, Unreadable
from tokenmill.engine.sources.readers import format_of, has_fields, reader_named
from tokenmill.engine.sources.readers.compression import SUFFIXES
from tokenmill.engine.sources.readers.conversations import BadConversation, read_conversation
from tokenmill.engine.sources.readers.streams import peek, text_of
from tokenmill.engine.sources.readers.text import PLAIN_TEXT
from tokenmill.engine.sources.reading import first_records
from tokenmill.engine.sources.settings import ListSettings

_HEAD_SIZE = 1 << 16
_MAX_TEXTS_OPENED = 100
"""Beside records, so few text files are all looked into. Among more, only those whose names raise a doubt."""

_DIGEST = r"(?:md5|sha-?(?:1|224|256|384|512)|b[23](?=sum)|blake[23]\w?)"
_ALWAYS = re.compile(
    r"(?i:dataset_(?:infos?|dict)\.json|_success|_(?:common_)?metadata|thumbs\.db|desktop\.ini|citation\.cff)"
    rf"|(?i:.*\.{_DIGEST}(?:sums?)?)"
    rf"|(?:(?i:readme|licen[cs]e|copying|changelog|checksums|{_DIGEST}sums?)"
    r"|(?:README|LICEN[CS]E|COPYING)[-_.][\w.-]{1,16}|NOTICE|CITATION|AUTHORS)(?i:\.(?:txt|md|markdown|rst))?"
)
_DESCRIPTION = re.compile(
    r"(?:(?:data(?:set)?|corpus)[-_ ]?)?(?:stats|statistics|meta(?:data)?|info|card|sheet|citation|notice|version)"
    r"|.*[-_.](?:stats|meta(?:data)?)|(?:readme|licen[cs]e)[-_.][a-z]{2}|requirements|robots"
)
"""Beside records, a text file of such a name describes them. Among other texts it may be an essay."""
_DOUBTFUL = re.compile(
    r"summary|state|(?:.*[-_. ])?(?:stats|statistics|meta(?:data)?|infos?|index|manifest|schema|config|croissant"
    rf"|counts|urls?|links|paths|(?:file|url)[-_]?(?:list|names)|files|hashes|checksums?|{_DIGEST}(?:sums?)?)"
    r"|(?:urls|checksums?|stats)[-_.].*"
)
"""A file of such a name is judged by what it holds."""

_ITEM = (
    r"(?:(?:https?|ftp|s3|gs|hf)://\S+|(?:\w+:)?[0-9a-f]{32,128}"
    r"|\S+\.(?:jsonl?|ndjson|parquet|arrow|[ct]sv|gz|zstd?|bz2|xz|zip|tar))"
)
_LIST_LINE = re.compile(
    rf"(?i)(?:\d+[\s,]+)?{_ITEM}(?:[\s,]+(?:{_ITEM}|\d+))?(?:[\s,]+(?:{_ITEM}|\d+))?"
    r"|[0-9a-f]{32,128}(?: [ *].+|\s\S+\.\w+)|\w+ ?\(.+\) ?= [0-9a-f]{32,128}"
)
_FIGURE_OR_PATH = re.compile(r"[^:=\t]{1,60}[:=\t]\s*[\d.,]+ ?[\w%]{0,9}|(?:\S+\s+)?[\w./-]+\.\w{2,8}")
_MAX_LINE = 2048


def find_sidecars(settings: ListSettings, entries: list[FoundFile]) -> list[FoundFile]:
    """Those of a folder's or a glob's files that are no documents. A name decides only where it leaves no doubt."""
    formats = [format_of(entry.relative) for entry in entries]
    stems = [_stem(entry.relative) for entry in entries]
    records = [
        entry.relative
        for entry, format, stem in zip(entries, formats, stems, strict=True)
        if has_fields(format) and not _DOUBTFUL.fullmatch(stem) and not _ALWAYS.fullmatch(entry.parts[-1])
    ]
    beside_records, among_json_files = bool(records), any(name.endswith(".json") for name in records)
    opens_all_texts = beside_records and formats.count(PLAIN_TEXT) <= _MAX_TEXTS_OPENED

    def is_sidecar(entry: FoundFile, format: str | None, stem: str) -> bool:
        if _ALWAYS.fullmatch(entry.parts[-1]):
            return True
        if entry.relative.lower().endswith(RECIPE_SUFFIXES):
            return not entry.file.is_remote and is_recipe_file(entry.file.path)
        if format == PLAIN_TEXT and beside_records and entry.file.size < _HEAD_SIZE and _DESCRIPTION.fullmatch(stem):
            return True
        # "stats.py" is source code, and "index.md" a page.
        is_doubtful = bool(_DOUBTFUL.fullmatch(stem)) and (format is not None or "." not in entry.parts[-1])
        if not is_doubtful and not (format == PLAIN_TEXT and opens_all_texts):
            return False
        if entry.problem:  # Without a network, the one that `download` passed over is not there to look into.
            return is_doubtful and entry.file.is_remote
        file = nearest_copy(settings, entry.file)
        if not file.is_remote and reader_named(format or PLAIN_TEXT).can_grow:  # A crawler may be adding to it.
            file = first_bytes(file, file.size)
        if not has_fields(format):
            return _is_list(settings, file, is_doubtful)
        # One object that happens to have the field, such as "description", is a document only among others like it.
        fewest = 2 if entry.relative.endswith(".json") and beside_records and not among_json_files else 1
        return _lacks_documents(settings, structs.replace(file, format=format), fewest)

    return [
        entry for entry, format, stem in zip(entries, formats, stems, strict=True) if is_sidecar(entry, format, stem)
    ]


def _stem(path: str) -> str:
    stem, suffix = splitext(basename(path).lower())
    return splitext(stem)[0] if suffix in SUFFIXES else stem


def _is_list(settings: ListSettings, file: File, is_doubtful: bool) -> bool:
    """Whether every line at the file's start is a URL, a checksum or a data file's path."""
    try:
        with opened(settings, file) as stream:
            head = peek(text_of(stream, file.name, settings.reading.encoding, _HEAD_SIZE), _HEAD_SIZE)[0]
    except Unreadable:
        return False  # Reading it will tell what is wrong.
    lines = head.decode(errors="replace").splitlines()[: -1 if len(head) == _HEAD_SIZE else None]
    listed = [line.strip() for line in lines if line.strip()]
    if is_doubtful:
        listed = [line for line in listed if not line.startswith("#")]
    patterns = [_LIST_LINE, _FIGURE_OR_PATH] if is_doubtful else [_LIST_LINE]
    return bool(listed) and all(
        len(line) < _MAX_LINE and any(pattern.fullmatch(line) for pattern in patterns) for line in listed
    )


def _lacks_documents(settings: ListSettings, file: File, fewest: int) -> bool:
    """Whether too few of the file's first records have what the recipe reads."""
    try:
        batches = first_records(settings, (file,), settings.reading, _HEAD_SIZE)[0]
    except TokenmillError as error:
        return NO_FIELD in str(error)  # Reading it will tell of any other fault.
    values = [value for records in batches for value in records.columns[0]]
    found = sum(map(_is_conversation, values)) if settings.chat else len(values)
    return found < (fewest if file.size < _HEAD_SIZE else 1)


def _is_conversation(record: Any) -> bool:
    try:
        read_conversation(record)
    except BadConversation:
        return False
    return True
