"""Fetch and probe the tokenizers, once a build. Counts as part of the download stage."""

import time
from dataclasses import replace

from tokenmill.engine.chat import with_template
from tokenmill.engine.formats import format_of
from tokenmill.engine.warmup import Resolved, resolve_tokenizers
from tokenmill.tasks.conductor import Conductor
from tokenmill.tasks.step import Call, Step

RESOLVE = Step("download", resolve_tokenizers, Resolved)


def resolve(conductor: Conductor) -> None:
    tokenizers = RESOLVE.run(conductor, Call("tokenizer", (time.time() - conductor.seconds,))).tokenizers
    conductor.job = replace(conductor.job, tokenizers=tokenizers)
    if conductor.job.recipe.chat:
        conductor.job = with_template(conductor.job)
    conductor.notes += dict.fromkeys(note for tokenizer in tokenizers for note in tokenizer.notes)
    format_of(conductor.job)  # Refuses ids that the format cannot hold, before any work.
