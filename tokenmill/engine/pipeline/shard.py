"""Shard: cut files into tasks' worth of input.

Each file goes through up to three tasks: it is downloaded, cut, and if it cannot be read midway, fed through the
spool. Several files are under way at once, and their shards come out in order.
"""

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any

from tokenmill.engine.core.errors import Blocked, StaleStateError, TokenmillError
from tokenmill.engine.core.runner import first_of
from tokenmill.engine.core.step import Result
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.download import download_call
from tokenmill.engine.sharding.groups import uncut_shards
from tokenmill.engine.sharding.quotas import Quotas
from tokenmill.engine.sharding.split import Cuts, count_all, cut, cuts_key, shard_of
from tokenmill.engine.sharding.spool import POLL_SECONDS, Spool, all_stored, feed
from tokenmill.engine.sources import Listing, Shard
from tokenmill.engine.sources.download import remote_files, with_copies
from tokenmill.engine.sources.model import Quota
from tokenmill.engine.storage import notes

# A feeder waits for the files before it, so feeders must never fill the waiting lane.
_MAX_FEEDERS, _MAX_DOWNLOADS = 4, 6

Event = Shard | Future[Any] | None
"""A file's next shard, the task that it waits for, or None while it waits for its turn."""


class _File:
    """A file or group on its way through the tasks."""

    def __init__(self, uncut: Shard, steps: Callable[["_File"], Iterator[Event]]) -> None:
        self.uncut, self.events = uncut, steps(self)
        self.ahead = 0
        """How many files before it are still under way."""
        self.event: Event = None
        self.ended = False
        self.failure: Exception | None = None

    def advance(self) -> None:
        try:
            self.event = next(self.events)
        except StopIteration:
            self.event, self.ended = None, True
        except (StaleStateError, Blocked, InterruptedError):
            raise
        except Exception as error:
            self.event, self.ended, self.failure = None, True, error

    def turn(self, most_ahead: int) -> Iterator[Event]:
        while self.ahead >= most_ahead:
            yield None


def shard(context: Context, listings: list[Listing]) -> Iterator[Shard]:
    """Every shard, in order, as soon as it is ready to read. A bad file fails once the others have been cut."""
    stage = _Stage(context, listings)
    try:
        yield from stage.shards()
    finally:
        stage.spool.close()


def _awaited(started: Future[Result]) -> Generator[Event, None, Result]:
    while not started.done():
        yield started
    return started.result()


class _Stage:
    def __init__(self, context: Context, listings: list[Listing]) -> None:
        self.context, self.job, self.listings = context, context.job, listings
        self.runner = context.runner
        self.spool = Spool(self.job, context.runner.stopping)
        self.quotas = [Quotas(self.job.recipe, number) for number in range(len(listings))]
        self.unread = Counter[int]()

    def _uncut(self) -> Iterator[Shard]:
        for number, listing in enumerate(self.listings):
            yield from uncut_shards(self.job, number, listing)

    def shards(self) -> Iterator[Shard]:
        recipe = self.job.recipe
        if recipe.sample_size or recipe.held_out_sample_size or any(each.sample_size for each in recipe.sources):
            sampled = (uncut for uncut in self._uncut() if self.quotas[uncut.source].sample_size(uncut))
            yield from self._in_order(sampled, self._count)
        yield from self._in_order(self._uncut(), self._cut)
        for number, source in enumerate(recipe.public().sources):
            rest = f", nor were {self.unread[number]:,} more files" * bool(self.unread[number])
            note = f"What follows the limit in {source.path} was not read or counted{rest}."
            if recipe.streaming and self.quotas[number].limit and note not in self.context.notes:
                self.context.notes.append(note)

    def _in_order(self, uncut: Iterable[Shard], steps: Callable[[_File], Iterator[Event]]) -> Iterator[Shard]:
        coming, files, failures = iter(uncut), deque[_File](), list[Exception]()
        while True:
            while len(files) < max(_MAX_DOWNLOADS, self.runner.workers + 2) and (each := next(coming, None)):
                files.append(_File(each, steps))
            if not files:
                break
            for ahead, file in enumerate(files):
                file.ahead = ahead
                if not file.ended and not isinstance(file.event, Shard):
                    file.advance()
            first = files[0]
            if isinstance(first.event, Shard):
                ready, first.event = first.event, None
                yield ready
            elif first.ended:
                failures += filter(None, [files.popleft().failure])
                if failures and (self.quotas[first.uncut.source].limit or steps == self._count):
                    break  # What later files contribute depends on this one.
            else:
                running = [file.event for file in files if isinstance(file.event, Future)]
                wait(running, POLL_SECONDS, FIRST_COMPLETED)
        if failures:
            raise first_of(failures, "files")

    def _fetched(self, file: _File) -> Generator[Event, None, Shard]:
        if self.job.recipe.streaming or not remote_files(file.uncut):
            return file.uncut
        yield from file.turn(_MAX_DOWNLOADS)
        return with_copies(
            self.job, file.uncut, (yield from _awaited(self.runner.start(download_call(self.job, file.uncut))))
        )

    def _count(self, file: _File) -> Iterator[Event]:
        uncut = yield from self._fetched(file)
        counted = yield from _awaited(self.runner.start(count_all.call(f"count {uncut.label}", self.job, uncut)))
        yield from file.turn(1)
        self.quotas[uncut.source].add(uncut, counted.eligible)

    def _cut(self, file: _File) -> Iterator[Event]:
        uncut = yield from self._fetched(file)
        quotas = self.quotas[uncut.source]
        while file.ahead and quotas.depends_on_earlier_files(uncut):
            yield None
        quota = quotas.of(uncut)
        if quota and quota.is_spent and uncut.settings.stops_at_limit:
            self.unread[uncut.source] += len(uncut.files)
            return
        cuts = Cuts(needs_spool=True)
        if not remote_files(uncut):
            cuts = yield from _awaited(self.runner.start(cut.call(uncut.label, self.job, uncut, quota)))
            yield from (shard_of(uncut, piece) for piece in cuts.pieces)
        if cuts.needs_spool:
            yield from file.turn(min(_MAX_FEEDERS, 1 + self.runner.workers // 2))
            cuts = yield from self._feed(uncut, quota)
        if quotas.limit:
            quotas.add(uncut, cuts.eligible)

    def _feed(self, uncut: Shard, quota: Quota | None) -> Generator[Event, None, Cuts]:
        stage, label = ("download", uncut.label) if remote_files(uncut) else ("shard", f"{uncut.label} into the spool")
        call = feed.call(label, self.job, uncut, quota, stem=self.spool.stem(uncut), room=self.runner.workers + 3)
        call.stage, call.still_holds = stage, partial(all_stored, uncut, self.job)
        call.pins = [notes.path_of(self.job, cuts_key(self.job, uncut.identity, quota))]
        feeder = self.runner.start(call)
        taken = 0
        while not feeder.done():
            if piece := self.spool.announced(uncut, taken):
                yield self.spool.hand_out(uncut, piece, taken)
                taken += 1
            else:
                yield feeder
        try:
            cuts = feeder.result()
        except TokenmillError:
            # What came before the damage is still worth storing.
            while piece := self.spool.announced(uncut, taken):
                yield self.spool.hand_out(uncut, piece, taken)
                taken += 1
            raise
        finally:
            self.spool.forget(uncut)
        for number in range(taken, len(cuts.pieces)):
            yield self.spool.hand_out(uncut, cuts.pieces[number], number)
        return cuts
