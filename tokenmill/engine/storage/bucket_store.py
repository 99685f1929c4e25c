"""A token store in a bucket. Workers copy entries between it and the local store, which checks them as usual."""

from tokenmill.engine.core.files import atomic_file
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage import store
from tokenmill.engine.storage.bucket import Bucket


def _name(job: Job, key: str) -> str:
    return store.path_of(job, key).relative_to(job.folders.cache).as_posix()


def pull(job: Job, key: str) -> bool:
    """Fetch an entry, and tell whether the local store now has it. A damaged one is removed from the bucket."""
    if job.folders.remote_cache:
        bucket = Bucket(job.folders.remote_cache)
        if (size := bucket.size(_name(job, key))) is not None:
            with atomic_file(store.path_of(job, key)) as file:
                file.writelines(bucket.chunks(_name(job, key), 0, size))
            if store.is_intact(job, key):
                return True
            bucket.remove(_name(job, key))
    return False


def push(job: Job, key: str) -> None:
    """See to it that the bucket has an entry of the local store."""
    if job.folders.remote_cache:
        bucket, path = Bucket(job.folders.remote_cache), store.path_of(job, key)
        if bucket.size(_name(job, key)) is None:
            bucket.upload(_name(job, key), path, 0, path.stat().st_size)
