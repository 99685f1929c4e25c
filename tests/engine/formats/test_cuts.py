from itertools import accumulate

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.packing_plans import make_job
from tokenmill.engine.core.splits import Stream
from tokenmill.engine.formats.base import Format, Packed
from tokenmill.engine.output import assign_files
from tokenmill.engine.packing.windows import Window

WEIGHTS = st.integers(1, 5) | st.integers(1, 500)


def window_of(number, weights, files):
    blank = dict.fromkeys(["start", "stop", "lead_start", "documents_before", "tokens_before"], 0)
    largest = assign_files._largest(np.array(weights, np.int64), files - 1)
    return (
        Window(stream=Stream("train"), number=number, last=False, slices=(), **blank),
        Packed(rows=len(weights), items=sum(weights), bulk=sum(weights), dropped={}, largest=largest),
    )


@given(windows=st.lists(st.lists(WEIGHTS, max_size=12), min_size=1, max_size=5), count=st.integers(1, 25))
def test_rows_are_shared_out_in_order_and_no_file_stays_empty_without_need(windows, count):
    job = make_job(format="sentences", files=count)
    files = [[] for _ in range(count)]
    for cut in assign_files.assign_files(
        Format.of(job), [window_of(number, each, count) for number, each in enumerate(windows)]
    ):
        weights, file = windows[cut.window.number], files[cut.files.number]
        assert cut.offset in (None, sum(file))
        starts = accumulate(weights, initial=0)
        file += [weight for weight, start in zip(weights, starts, strict=False) if cut.start <= start < cut.stop]

    rows = [weight for weights in windows for weight in weights]
    assert [weight for file in files for weight in file] == rows
    assert len(rows) < count or all(files)
    assert all(sum(file[:-1]) <= sum(rows) / count for file in files)
