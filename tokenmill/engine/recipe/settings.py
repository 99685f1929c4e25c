"""What one stage is told of a job: its own options, frozen, and nothing else."""

from functools import cache, cached_property
from typing import Any, ClassVar, Self

from msgspec import Struct, structs
from msgspec.structs import asdict

from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.step import identity_of
from tokenmill.engine.recipe.job import Folders, Job

_fields = cache(structs.fields)


class Settings(Struct, frozen=True, dict=True):
    """A subclass lists what its stage may read. All of that is in the stage's cache keys."""

    folders: Folders
    not_in_key: ClassVar[tuple[str, ...]] = ("folders",)
    """Where things lie, and credentials. Nothing here may change a result."""

    @classmethod
    def of(cls, job: Job, /, **derived: Any) -> Self:
        """Each field that is not given is the job's attribute of that name, or else the recipe's."""
        for field in _fields(cls):
            if field.name in derived:
                continue
            if isinstance(field.type, type) and issubclass(field.type, Settings):
                value = field.type.of(job)
            else:
                value = getattr(job if hasattr(job, field.name) else job.recipe, field.name)
            derived[field.name] = tuple(value) if isinstance(value, list) else value
        return cls(**derived)

    @cached_property
    def identity(self) -> str:
        fields = {name: identity_of(value) for name, value in asdict(self).items() if name not in self.not_in_key}
        return key_of(type(self).__name__, fields)  # Two formats may have the same fields.
