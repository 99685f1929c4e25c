"""Shard: cut files into tasks' worth of input.

Each file goes through up to three tasks: it is downloaded, cut, and if it cannot be read midway, fed through the
spool. A few files are under way at once, each in a thread that starts its tasks. Their shards come out in order.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from itertools import islice

from tokenmill.engine.core.errors import Blocked, StaleStateError
from tokenmill.engine.core.runner import first_of
from tokenmill.engine.core.step import Call, Result
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.download import download_call
from tokenmill.engine.sharding.groups import uncut_shards
from tokenmill.engine.sharding.quotas import Quotas
from tokenmill.engine.sharding.split import Cuts, ShardSettings, count_all, cut_file, cuts_note, shard_of
from tokenmill.engine.sharding.spool import Spool, all_stored, feed
from tokenmill.engine.sources import Listing, Shard
from tokenmill.engine.sources.download import with_copies
from tokenmill.engine.sources.model import Quota

# A feeder waits for the files before it, so feeders must never fill the io lane.
_MAX_FEEDERS, _MAX_DOWNLOADS = 4, 6

Prepared = tuple[Iterable[Shard], Future[Cuts] | None]
"""A file's shards, and the last of its tasks, if it needed one. The shards of a feeder come while it runs."""


def shard(context: Context, listings: list[Listing], tokens_key: str | None = None) -> Iterator[Shard]:
    """Every shard, in order, as soon as it is ready to read. A bad file fails once the others have been cut.

    If the shards are for tokenizing, `tokens_key` is the key of its settings: what is stored need not be unpacked.
    """
    stage = _Stage(context, listings, tokens_key)
    try:
        yield from stage.shards()
    finally:
        stage.close()


def _in_thread(work: Callable[[], Prepared]) -> Future[Prepared]:
    """A daemon, unlike a pool's threads, so that Ctrl-C does not wait for a download."""
    future = Future[Prepared]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    # Prefect finds the flow run, and URLs their secrets, in context variables.
    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return future


class _Stage:
    def __init__(self, context: Context, listings: list[Listing], tokens_key: str | None) -> None:
        self.context, self.job, self.listings, self.tokens_key = context, context.job, listings, tokens_key
        self.runner, self.stopping, self.settings = context.runner, context.runner.stopping, ShardSettings.of(self.job)
        self.spool = Spool(self.job.folders, self.stopping)
        self.quotas = [Quotas(self.job.recipe, number) for number in range(len(listings))]
        self.unread = Counter[int]()
        self.current, self.closed = 0, False
        """The index of the file whose shards are being taken, and whether any more are wanted."""
        self.changed = threading.Condition()

    def close(self) -> None:
        with self.changed:
            self.closed = True
            self.changed.notify_all()
        self.spool.close()

    def _uncut(self) -> Iterator[Shard]:
        for number, listing in enumerate(self.listings):
            yield from uncut_shards(self.job, number, listing)

    def shards(self) -> Iterator[Shard]:
        recipe = self.job.recipe
        if recipe.sample_size or recipe.held_out_sample_size or any(source.sample_size for source in recipe.sources):
            sampled = (uncut for uncut in self._uncut() if self.quotas[uncut.source].sample_size(uncut))
            yield from self._in_order(sampled, counting=True)
        yield from self._in_order(self._uncut(), counting=False)
        for number, source in enumerate(recipe.public().sources):
            rest = f", nor were {self.unread[number]:,} more files" if self.unread[number] else ""
            note = f"What follows the limit in {source.path} was not read or counted{rest}."
            if recipe.streaming and self.quotas[number].limit and note not in self.context.notes:
                self.context.notes.append(note)

    def _in_order(self, files: Iterator[Shard], *, counting: bool) -> Iterator[Shard]:
        prepare, failures = self._count if counting else self._cut, list[Exception]()
        coming = (
            (uncut, _in_thread(partial(prepare, uncut, index))) for index, uncut in enumerate(files, self.current)
        )
        under_way = deque[tuple[Shard, Future[Prepared]]]()
        while True:
            under_way += islice(coming, max(0, max(_MAX_DOWNLOADS, self.runner.workers + 2) - len(under_way)))
            if not under_way:
                break
            uncut, prepared = under_way.popleft()
            quotas = self.quotas[uncut.source]
            try:
                shards, cuts = prepared.result()
                yield from shards
                if not cuts:
                    self.unread[uncut.source] += len(uncut.files)
                elif counting or quotas.limit:
                    quotas.add(uncut, cuts.result().eligible)
            except (StaleStateError, Blocked, InterruptedError):
                raise
            except Exception as error:
                failures.append(error)
            if failures and (counting or quotas.limit):
                break  # What later files contribute depends on this one.
            with self.changed:
                self.current += 1
                self.changed.notify_all()
        if failures:
            raise first_of(failures, "files")

    def _wait(self, is_ready: Callable[[], bool]) -> None:
        with self.changed:
            self.changed.wait_for(lambda: self.closed or is_ready())

    def _start(self, call: Call[Result]) -> Future[Result]:
        if self.closed or self.stopping.is_set():
            raise InterruptedError("the build is stopping")
        return self.runner.start(call)

    def _fetched(self, uncut: Shard, index: int) -> Shard:
        if self.job.recipe.streaming or not uncut.remote_files:
            return uncut
        self._wait(lambda: index < self.current + _MAX_DOWNLOADS)
        return with_copies(uncut, self._start(download_call(uncut)).result())

    def _count(self, uncut: Shard, index: int) -> Prepared:
        return (), self._start(count_all.call(f"count {uncut.label}", self._fetched(uncut, index)))

    def _cut(self, uncut: Shard, index: int) -> Prepared:
        uncut, quotas = self._fetched(uncut, index), self.quotas[uncut.source]
        self._wait(lambda: index == self.current or not quotas.depends_on_earlier_files(uncut))
        quota = quotas.of(uncut)
        if quota and quota.ends_reading:
            return (), None
        if not uncut.remote_files:
            cuts = self._start(cut_file.call(uncut.label, self.settings, uncut, quota))
            if not cuts.result().needs_spool:
                return map(partial(shard_of, uncut), cuts.result().pieces), cuts
        self._wait(lambda: index < self.current + min(_MAX_FEEDERS, 1 + self.runner.workers // 2))
        feeder = self._start(self._feed_call(uncut, quota))
        return self.spool.shards(uncut, feeder), feeder

    def _feed_call(self, uncut: Shard, quota: Quota | None) -> Call[Cuts]:
        stage, label = ("download", uncut.label) if uncut.remote_files else ("shard", f"{uncut.label} into the spool")
        call = feed.call(
            label,
            self.settings,
            uncut,
            quota,
            stem=self.spool.stem(uncut),
            room=self.runner.workers + 3,
            strict=self.job.recipe.on_bad_record == "fail",
            tokens_key=self.tokens_key,
        )
        call.stage, call.still_holds = stage, partial(all_stored, self.settings, uncut, self.tokens_key)
        call.pins = [cuts_note(self.settings, uncut, quota)]
        return call
