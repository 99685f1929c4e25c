"""Fetch and probe the tokenizers, once a build. Counts as part of the download stage."""

import time

from tokenmill.engine.encode.chat.dates import keep_date
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.resolving import tokenizer_paths, with_tokenizers
from tokenmill.engine.pipeline.warmup import Resolved, resolve_tokenizers
from tokenmill.tasks.runner import Call, Step

RESOLVE = Step("download", resolve_tokenizers, Resolved)


def resolve(context: Context) -> None:
    tokenizers = RESOLVE.run(context, Call("tokenizer", (time.time() - context.seconds,))).tokenizers
    context.session.cache.pin(tokenizer.folder for tokenizer in tokenizers)
    context.job = with_tokenizers(context.job, tokenizers, context.notes)
    context.session.previous.check_not_overwriting(tokenizer_paths(context.job))
    if day := context.job.recipe.chat_date:
        keep_date(context.job.folders, day)
