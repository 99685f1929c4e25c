"""Fetch and probe the tokenizers, once a build. Counts as part of the download stage."""

import time

from tokenmill.engine.encode.chat.dates import keep_date
from tokenmill.engine.pipeline.context import Conductor
from tokenmill.engine.pipeline.resolving import tokenizer_paths, with_tokenizers
from tokenmill.engine.pipeline.warmup import Resolved, resolve_tokenizers
from tokenmill.tasks.runner import Call, Step

RESOLVE = Step("download", resolve_tokenizers, Resolved)


def resolve(conductor: Conductor) -> None:
    tokenizers = RESOLVE.run(conductor, Call("tokenizer", (time.time() - conductor.seconds,))).tokenizers
    conductor.session.cache.pin(tokenizer.folder for tokenizer in tokenizers)
    conductor.job = with_tokenizers(conductor.job, tokenizers, conductor.notes)
    conductor.session.previous.refuse_foreign(tokenizer_paths(conductor.job))
    if day := conductor.job.recipe.chat_date:
        keep_date(conductor.job.folders, day)
