"""A token store in a bucket. Workers copy entries between it and the local store, which checks them as usual."""

from tokenmill.engine.core.files import atomic_file
from tokenmill.engine.recipe.settings import Settings
from tokenmill.engine.storage import store
from tokenmill.engine.storage.bucket import Bucket


def _name(settings: Settings, key: str) -> str:
    return store.path_of(settings, key).relative_to(settings.folders.cache).as_posix()


def pull(settings: Settings, key: str) -> bool:
    """Fetch an entry, and tell whether the local store now has it. A damaged one is removed from the bucket."""
    if settings.folders.remote_cache:
        bucket = Bucket(settings.folders.remote_cache)
        if (size := bucket.size(_name(settings, key))) is not None:
            with atomic_file(store.path_of(settings, key)) as file:
                file.writelines(bucket.chunks(_name(settings, key), 0, size))
            if store.is_intact(settings, key):
                return True
            bucket.remove(_name(settings, key))
    return False


def push(settings: Settings, key: str) -> None:
    """See to it that the bucket has an entry of the local store."""
    if settings.folders.remote_cache:
        bucket, path = Bucket(settings.folders.remote_cache), store.path_of(settings, key)
        if bucket.size(_name(settings, key)) is None:
            bucket.upload(_name(settings, key), path, 0, path.stat().st_size)
