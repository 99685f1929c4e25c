"""Find texts that are in two splits, by the hashes in the traces."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.documents import ORIGIN
from tokenmill.engine.core.splits import SPLITS
from tokenmill.engine.inspect.finished import FinishedBuild
from tokenmill.engine.storage.indirect import by_entry

_DOCUMENTS_PER_BUCKET = 1 << 21
_SIEVE_BITS = 27
_SEEN = np.dtype([("hash", "<u8", (2,)), ("split", "u1"), ("origin", ORIGIN)])


def find_overlaps(build: FinishedBuild) -> list[str]:
    counts, examples = Counter[tuple[int, int]](), {}
    for seen in _buckets(build):
        seen = seen[np.lexsort((seen["split"], seen["hash"][:, 1], seen["hash"][:, 0]))]
        splits = seen["split"]
        shared = (seen["hash"][1:] == seen["hash"][:-1]).all(axis=1) & (splits[1:] != splits[:-1])
        for pair in ((0, 1), (0, 2), (1, 2)):
            if len(found := np.flatnonzero(shared & (splits[:-1] == pair[0]) & (splits[1:] == pair[1]))):
                counts[pair] += len(found)
                origins = seen["origin"][found[0] : found[0] + 2]
                examples[pair] = " and ".join(f"{build.file_name(at)}, line {at['line']}" for at in origins)
    remedy = " The source's own splits overlap: build with --dedup." if build.manifest.recipe["keep_splits"] else ""
    return [
        f"Texts that are in both {SPLITS[one]} and {SPLITS[other]}: {count:,}, such as {examples[one, other]}.{remedy}"
        for (one, other), count in counts.items()
    ]


def _buckets(build: FinishedBuild) -> Iterator[Array]:
    """The documents that may be in two splits, in groups that fit in memory and share no hash."""
    count = -(-build.manifest.documents.written // _DOCUMENTS_PER_BUCKET)
    # A sieve of the held-out hashes turns nearly all training documents away before they are written anywhere.
    sieve = np.zeros(1 << _SIEVE_BITS, bool)
    with TemporaryDirectory(prefix="tokenmill-verify-") as folder:
        for part in sorted(build.parts, key=lambda part: part.split == "train"):
            for records in part.documents():
                cells = records["hash"][:, 0] >> np.uint64(64 - _SIEVE_BITS)
                if part.split != "train":
                    sieve[cells] = True
                records = records[sieve[cells]]
                seen = np.empty(len(records), _SEEN)
                seen["hash"], seen["origin"] = records["hash"], records["origin"]
                seen["split"] = SPLITS.index(part.split)
                for bucket, members in by_entry((seen["hash"][:, 1] % np.uint64(count)).astype(np.int64)):
                    with Path(folder, str(bucket)).open("ab") as file:
                        seen[members].tofile(file)
        for path in sorted(Path(folder).iterdir()):
            yield np.fromfile(path, _SEEN)
