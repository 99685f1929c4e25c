"""What a record step is, and what it works on."""

from collections.abc import Callable
from typing import Self

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.recipe import Recipe, Source
from tokenmill.engine.sources.model import Quota, Records


class Screening:
    """A batch on its way through the steps. Dropped records stay in it until the last step is done."""

    def __init__(self, records: Records, quota: Quota | None = None) -> None:
        self.records, self.quota = records, quota
        self.kept = np.ones(len(records.lines), bool)
        self.drops: dict[str, Array] = {}
        """Which records are dropped, by the ledger's reason."""
        self.has_text: Callable[[], Array | bool] = lambda: True
        """A function, so that it costs nothing where no step drops anything."""

    @property
    def eligible(self) -> Array:
        """The records that will be documents, unless a later step drops them."""
        return self.kept & self.has_text()

    def drop(self, reason: str, marked: Array) -> None:
        marked = marked & self.eligible
        self.drops[reason] = self.drops.get(reason, False) | marked
        self.kept &= ~marked

    def finish(self) -> Records:
        """Count the dropped records, and remove them."""
        self.records.dropped.update({reason: int(marked.sum()) for reason, marked in self.drops.items()})
        if not self.kept.all():
            self.records.keep(self.kept)
        return self.records


class RecordStep(Struct, frozen=True, tag=True):
    """A subclass's fields are its settings. They and its name are in the key of all that is made from its records."""

    @classmethod
    def of(cls, recipe: Recipe, source: Source) -> Self | None:
        """The step as it is set for one source, or None if it has nothing to do there."""
        return cls()

    def apply(self, screening: Screening) -> None:
        """Drop records, or replace the columns. A record's fate must not depend on where its batch starts."""
        raise NotImplementedError
