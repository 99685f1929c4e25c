from tokenmill.engine.shaping import external_sort
from tokenmill.engine.shaping.external_sort import ALL_KEYS, SortedChunk, SortedRun


def test_every_level_covers_all_keys_and_no_task_reads_many_piles(monkeypatch):
    monkeypatch.setattr(external_sort, "FAN_IN", 16)
    sequences = [SortedRun([SortedChunk(str(number))], 90 + number % 11) for number in range(5000)]
    levels = tasks = 0
    while len(sequences) > 1:
        merged = []
        for group in external_sort.merge_groups(sequences):
            stretches = list(external_sort.stretches(group, 100))
            assert [each.low for each in stretches] + [ALL_KEYS] == [0] + [each.high + 1 for each in stretches]
            assert max(len(each.piles) for each in stretches) <= 2 * 16
            merged.append(
                SortedRun([SortedChunk("", each.low) for each in stretches], sum(each.weight for each in group))
            )
            tasks += len(stretches)
        sequences, levels = merged, levels + 1
    assert levels == 4
    assert tasks <= 4 * 5000
