from collections import defaultdict
from itertools import pairwise

from tests.helpers.packing_plans import make_job
from tokenmill.engine.core.runner import InlineRunner
from tokenmill.engine.core.step import step
from tokenmill.engine.shaping import external_sort
from tokenmill.engine.shaping.external_sort import ALL_KEYS, SortedChunk
from tokenmill.engine.storage.store import StoreSettings


def test_every_level_covers_all_keys_and_no_task_reads_many_chunks(monkeypatch):
    monkeypatch.setattr(external_sort, "FAN_IN", 16)
    levels = defaultdict(list)

    @step("sort")
    def merge(store, wanted):
        """A chunk is named for its level."""
        (level,) = set(wanted.chunks)
        levels[level].append(wanted)
        return SortedChunk(str(int(level) + 1), 95)

    chunks = [SortedChunk("0", 90 + number % 11) for number in range(5000)]
    runs = external_sort.external_sort(InlineRunner(), "sort", StoreSettings.of(make_job()), chunks, 100, merge=merge)
    levels["3"] += runs.ranges()
    assert list(levels) == ["0", "1", "2", "3"]
    for ranges in levels.values():
        assert (ranges[0].low, ranges[-1].high) == (0, ALL_KEYS - 1)
        assert all(after.low == (before.high + 1) % ALL_KEYS for before, after in pairwise(ranges))
        assert max(len(wanted.chunks) for wanted in ranges) <= 2 * 16
        assert len(ranges) <= len(chunks)
