"""Every check of a finished folder."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.formats.reading import StoredRows
from tokenmill.engine.inspect.checksums import damaged_files
from tokenmill.engine.inspect.encoding import compare_sample
from tokenmill.engine.inspect.finished import FinishedBuild, SplitPart, local_manifest_dir
from tokenmill.engine.inspect.overlap import find_overlaps
from tokenmill.engine.storage.manifest import MANIFEST
from tokenmill.engine.tokenizers.info import TokenizerInfo

_MAX_THREADS = 8
_TOKENS_PER_CALL = 1 << 28
_MAX_REASONS = 3


class Check(Struct):
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str = ""
    problems: list[str] = []

    @classmethod
    def of(cls, name: str, detail: str, problems: list[str]) -> "Check":
        return cls(name, "failed", "", problems) if problems else cls(name, "passed", detail)


class Verification(Struct):
    ok: bool
    checks: list[Check]
    notes: list[str]


def verify(folder: str | Path, *, sample: int = 200, seed: int = 0, trust_remote_code: bool = False) -> Verification:
    folder = local_manifest_dir(folder)
    try:
        build = FinishedBuild.open(folder)
    except TokenmillError as error:
        return Verification(False, [Check.of("manifest", "", [str(error)])], [])

    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
        checks = [Check.of("manifest", "matches its own checksum", []), _checksums(build, pool), _ledger(build)]
        for name, check in {
            "structure": lambda: _structure(build, pool),
            "splits": lambda: _splits(build),
            "encoding": lambda: _encoding(build, sample, seed, trust_remote_code),
        }.items():
            # Each check reads files that those before it have vouched for.
            unsound = any(done.problems for done in checks if done.name in ("checksums", "structure"))
            checks.append(Check(name, "skipped", "as files are damaged") if unsound else check())
    return Verification(not any(check.problems for check in checks), checks, list(_strays(build)))


def _checksums(build: FinishedBuild, pool: Executor) -> Check:
    records = build.manifest.files + build.manifest.support_files
    problems = damaged_files(build.manifest_dir, records, pool)
    return Check.of("checksums", f"{len(records):,} files, {sum(file.size for file in records):,} bytes", problems)


def _ledger(build: FinishedBuild) -> Check:
    problems = [f"{MANIFEST}: {problem}." for problem in build.manifest.imbalances()]
    return Check.of("ledger", "read + added + repeated = written + dropped, for each source", problems)


def _structure(build: FinishedBuild, pool: Executor) -> Check:
    counting = [(part, [pool.submit(_count_tokens, part, *rows) for rows in _row_ranges(part)]) for part in build.parts]
    problems = []
    for part, counts in counting:
        try:
            _compare_counts(part, sum(count.result() for count in counts))
        except TokenmillError as error:
            problems.append(str(error))
    rows, tokens = sum(part.record.rows for part in build.parts), build.manifest.tokens.written
    return Check.of("structure", f"{rows:,} rows and {tokens:,} tokens, all ids in range", problems)


def _row_ranges(part: SplitPart) -> Iterator[tuple[int, int]]:
    count = 1 + part.record.counts.get("tokens", 0) // _TOKENS_PER_CALL
    return pairwise(part.record.rows * at // count for at in range(count + 1))


def _count_tokens(part: SplitPart, start: int, stop: int) -> int:
    """Reading rows checks their structure."""
    highest = np.array([tokenizer.highest_id for tokenizer in part.build.manifest.tokenizers])
    tokens = 0
    for stored in part.open().chunks(start, stop):
        if (stray := _stray_id(stored, highest)) is not None:
            raise TokenmillError(f"{part.name} holds the id {stray}, which its tokenizer lacks.")
        tokens += len(stored.ids.values) if stored.real is None else int(np.count_nonzero(stored.real))
    return tokens


def _compare_counts(part: SplitPart, tokens: int) -> None:
    for name, unit, found in [
        (part.name, "tokens", tokens),
        (part.record.trace, "rows", part.trace.rows),
        (part.record.trace, "documents", sum(map(len, part.documents()))),
    ]:
        if found != (listed := part.record.counts.get(unit, 0)):
            raise TokenmillError(f"{name} holds {found:,} {unit}, but the manifest says {listed:,}.")


def _stray_id(stored: StoredRows, highest: np.ndarray) -> int | None:
    ids = stored.ids.values
    if not len(ids) or (ids.max() <= highest.min() and (ids.dtype.kind == "u" or ids.min() >= 0)):
        return None
    limits = highest[stored.segments] if len(highest) > 1 and stored.segments is not None else highest[0]
    return next(map(int, ids[(ids < 0) | (ids > limits)]), None)


def _splits(build: FinishedBuild) -> Check:
    if len(build.manifest.splits) == 1:
        return Check.of("splits", "there is only one", [])
    return Check.of("splits", "no text is in two of them", find_overlaps(build))


def _encoding(build: FinishedBuild, sample: int, seed: int, trust_remote_code: bool) -> Check:
    if not sample:
        return Check("encoding", "skipped", "as --sample is 0")
    try:
        # The folder may be someone else's, so its builder's consent to run code is not this user's.
        folders = (build.locate(tokenizer.folder) for tokenizer in build.manifest.tokenizers)
        if not trust_remote_code and any(TokenizerInfo.read(folder).remote_code for folder in folders):
            return Check("encoding", "skipped", "as the tokenizer runs its own code; --trust-remote-code lets it")
        with TemporaryDirectory(prefix="tokenmill-verify-") as scratch:
            comparison = compare_sample(build, sample, seed, Path(scratch))
    except TokenmillError as error:
        return Check("encoding", "skipped", str(error))
    reasons = "; ".join(reason for reason, _ in comparison.skipped.most_common(_MAX_REASONS))
    if not comparison.matched and not comparison.problems:
        return Check("encoding", "skipped", f"as the inputs are not at hand: {reasons}")
    detail = f"{comparison.matched:,} sampled documents match the reference tokenizer"
    if reasons:
        detail += f"; {comparison.skipped.total():,} more could not be compared: {reasons}"
    return Check.of("encoding", detail, comparison.problems)


def _strays(build: FinishedBuild) -> Iterator[str]:
    """Trainers glob a split's folder, so whatever else lies there may be taken for data."""
    listed = {build.manifest_dir / record.path for record in build.manifest.files}
    for folder in sorted({path.parent for path in listed if path.parent.name in build.manifest.splits}):
        if strays := sorted(path.name for path in folder.glob("*") if path not in listed and path.is_file()):
            yield f"{folder} also holds files that are not the build's, such as {strays[0]}: {len(strays):,} in all."
