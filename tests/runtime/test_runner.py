"""The task runner, under a real flow."""

from prefect import flow, task
from prefect.cache_policies import INPUTS
from prefect.context import FlowRunContext

from tokenmill.runtime.prefect.task_runner import ShardRunner


def test_cached_results_stay_out_of_the_memory_that_threads_share_without_a_lock(prefect_url, tmp_path):
    double = task(lambda number: 2 * number, name="double", cache_policy=INPUTS, result_storage=tmp_path)

    @flow(task_runner=ShardRunner(), persist_result=False)
    def twice():
        assert double.map(range(5)).result() == double.map(range(5)).result() == [0, 2, 4, 6, 8]
        assert len(list(tmp_path.iterdir())) == 5 and not FlowRunContext.get().result_store.cache

    twice()
