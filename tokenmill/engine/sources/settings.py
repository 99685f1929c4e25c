"""How one source is read: its own options, filled in from the recipe's."""

from msgspec import Struct, structs

from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.urls import expand, scheme_of


class Settings(Struct, frozen=True, kw_only=True):
    """All that turns a file's bytes into records. It is part of every content key."""

    fields: tuple[str, ...]
    """Empty for chat, which takes whole records."""
    chat_field: str | None = None
    """For chat: where the conversation lies, if it is not the whole record."""
    paired: bool = False
    sentence_lists: bool = False
    text_unit: str = "file"
    declared: bool = False
    """The user has said what the files are, so text that looks like JSON is still text."""
    encoding: str = "utf-8"
    quoting: str | None = None
    column_names: tuple[str, ...] | None = None
    keep_blank: str = "none"
    min_chars: int | None = None
    max_chars: int | None = None
    subsample: float | None = None
    seed: int = 0
    stops_at_limit: bool = False
    held_out: bool = False
    """The files are a source's own validation or test split. Set only with dropout, which must spare them."""

    @property
    def width(self) -> int:
        """How many columns a record has."""
        return len(self.fields) or 1

    def for_formats(self, formats: frozenset[str]) -> "Settings":
        """Without what files of these formats ignore, so that changing it does not tokenize them again."""
        ignored: list[str] = []
        if "text" not in formats:
            ignored += "text_unit", "declared"
        if not formats & {"csv", "tsv"}:
            ignored += "quoting", "column_names"
        if formats <= {"parquet", "arrow"}:
            ignored += ["encoding"]
        # Text has no fields, and a pair's second one is the path of its target.
        blank = Settings(fields=("text",) * self.width if formats == {"text"} and self.declared else self.fields)
        return structs.replace(self, **{name: getattr(blank, name) for name in ("fields", *ignored)})


def settings_of(recipe: Recipe, number: int, published_unit: str = "") -> Settings:
    source = recipe.sources[number]
    target, unit = recipe.option(source, "target"), recipe.option(source, "text_unit")
    fields = recipe.option(source, "field")
    subsample, names = recipe.option(source, "subsample"), recipe.option(source, "column_names")
    scheme = scheme_of(expand(source.path))
    by_line = target or recipe.packing == "batches" or scheme == "hf"
    drawn = subsample or recipe.option(source, "sample_size") or recipe.held_out_sample_size
    return Settings(
        fields=() if recipe.chat else (*fields, *([target] if target else [])),
        chat_field=fields[0] if recipe.chat and fields != ["text"] else None,
        paired=bool(target),
        sentence_lists=recipe.sentence_lists,
        text_unit=unit or (not target and published_unit) or ("line" if by_line else "file"),
        declared=bool(target or unit or recipe.option(source, "input_format")),
        encoding="utf-8" if scheme == "memory" else recipe.option(source, "encoding"),
        quoting=recipe.option(source, "quoting"),
        column_names=tuple(names) if names else None,
        keep_blank=recipe.keep_blank,
        min_chars=recipe.min_chars,
        max_chars=recipe.max_chars,
        subsample=subsample,
        seed=recipe.subsample_seed if drawn else 0,
        stops_at_limit=recipe.streaming and bool(recipe.option(source, "limit")),
    )
