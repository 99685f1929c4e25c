"""What it takes to find one column's tokenizer."""

from msgspec import structs

from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.settings import Settings


class TokenizerSettings(Settings, frozen=True):
    tokenizer: str | None
    is_trained: bool
    merges: str | None
    lowercase: bool | None
    trust_remote_code: bool
    sentencepiece_legacy: bool
    add_special_tokens: bool
    bos: bool | None
    eos: bool
    eos_token: str | None
    pad_token: str | None
    engine: str
    parses_controls: bool
    bpe_dropout: float
    dropout_seed: int
    right_to_left: bool
    paired: bool
    chat: bool


def settings_by_column(job: Job) -> list[TokenizerSettings]:
    recipe, source = job.recipe, TokenizerSettings.of(job, tokenizer=job.recipe.tokenizer, is_trained=False)
    columns = [source] * len(recipe.columns)
    if recipe.paired:
        legacy = recipe.target_sentencepiece_legacy
        columns[1] = structs.replace(
            source,
            tokenizer=recipe.target_tokenizer or source.tokenizer,
            sentencepiece_legacy=source.sentencepiece_legacy if legacy is None else legacy,
            bpe_dropout=recipe.target_bpe_dropout,
            right_to_left=recipe.target_right_to_left,
        )
    for column, path in enumerate(job.trained):
        if path:
            columns[column] = structs.replace(columns[column], tokenizer=path, is_trained=True)
    return columns
