"""Which output options go together. Each check yields what is wrong, with its remedy."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenmill.engine.recipe import Recipe
    from tokenmill.engine.recipe.output import PackingName

TABLES = ("arrow", "parquet")
STREAMS = ("nanogpt", "datatrove")
"""The formats without rows, in which concat is the same as none."""
PACKINGS: dict[str, tuple["PackingName", ...]] = {
    "megatron": ("none", "concat", "chunk"),
    "arrow": ("none", "concat", "chunk", "best-fit", "bert"),
    "parquet": ("none", "concat", "chunk", "best-fit", "bert"),
    "tfrecord": ("bert", "concat", "chunk", "best-fit"),
    "nemo-tar": ("batches",),
    "sentences": ("none",),
    "nanogpt": ("none",),
    "datatrove": ("none",),
}
"""What each format can express, its default first."""
FOLDER_PER_SPLIT = ("arrow", "nemo-tar")
"""The formats whose readers find a split by a file of fixed name."""

_CUTTING = ("concat", "chunk", "best-fit", "bert")
_PLACEHOLDER = re.compile(r"\{(name|split)\}|\{(i|n|count)(?::0?\d?d)?\}")


def check(recipe: "Recipe") -> None:
    for problem in chain(_contents(recipe), _rows(recipe), _idle_options(recipe), _files(recipe)):
        raise ValueError(problem)


def _contents(recipe: "Recipe") -> Iterator[str]:
    format, packing = recipe.format, recipe.packing
    if recipe.tokenizer is None and format != "sentences" and not recipe.trained_columns:
        yield "Name a tokenizer with --tokenizer, such as openai-community/gpt2, or train one with --vocab-size."
    if recipe.chat and format not in TABLES:
        yield f"--format {format} cannot hold the loss masks of --chat. Use --format arrow or parquet."
    if packing not in PACKINGS[format]:
        takes = PACKINGS[format] + ("concat",) * (format in STREAMS)
        yield f"--format {format} cannot express --pack {packing}. It takes: {', '.join(takes)}."
    if recipe.chat and packing not in ("none", "best-fit"):
        yield f"--pack {packing} would cut the conversations of --chat. Use --pack best-fit or none."
    if recipe.paired and format not in ("nemo-tar", "megatron", *TABLES):
        yield f"--format {format} cannot keep the pairs of --target apart. Use nemo-tar, arrow, parquet or megatron."
    if recipe.paired and (packing in _CUTTING or recipe.split_sentences):
        yield (
            "The pairs of --target stay whole, so they take no --pack, --seq-len or --split-sentences. "
            "To drop long ones, use --max-tokens."
        )
    if format == "megatron" and len(recipe.columns) > 1 and packing != "none":
        yield f"--format megatron writes each --field on its own, so --pack {packing} takes only one."
    if recipe.keep_blank == "all" and packing in _CUTTING:
        yield f"--pack {packing} has no place for the empty documents of --keep-blank all. Use --pack none."


def _rows(recipe: "Recipe") -> Iterator[str]:
    format, packing, length = recipe.format, recipe.packing, recipe.seq_len
    if packing in _CUTTING and not length:
        yield f"--pack {packing}{'' if recipe.pack else f', the default for {format},'} needs --seq-len."
    if length and packing not in _CUTTING and not recipe.chat:
        others = [name for name in PACKINGS[format] if name in _CUTTING]
        remedy = f", or use --pack {' or '.join(others)}" if others else ""
        yield f"--seq-len does nothing with --format {format} and --pack {packing}. Leave it out{remedy}."
    if packing == "bert" and length and length < 4 + recipe.double_sep:
        yield f"--seq-len {length} leaves no room for text between the special tokens of --pack bert."
    if recipe.pad and format in ("megatron", *STREAMS):
        yield f"--format {format} has no mask, so a trainer would learn the padding of --pad. Leave it out."
    if recipe.pad and not length:
        yield "--pad fills rows up to --seq-len, so it needs that."
    if recipe.pad is False and format in ("tfrecord", "nemo-tar"):
        yield f"--format {format} needs rows of equal length, so it cannot take --no-pad."
    if recipe.chat and length and length % recipe.pad_to_multiple:
        yield f"--seq-len {length} must be a multiple of --pad-to-multiple {recipe.pad_to_multiple}."


def _idle_options(recipe: "Recipe") -> Iterator[str]:
    table, tars = recipe.format in TABLES, recipe.format == "nemo-tar"
    for names, apply, needs in (
        (["special_tokens_mask"], table and not recipe.chat, "--format arrow or parquet, and no --chat"),
        (["token_type_ids", "position_ids"], table, "--format arrow or parquet"),
        (["torch_format"], recipe.format == "arrow", "--format arrow"),
        (["overlong"], recipe.chat and recipe.seq_len, "--chat and --seq-len"),
        (["pad_to_multiple"], recipe.chat, "--chat"),
        (["split_sentences"], recipe.format == "megatron" and not recipe.seq_len, "--format megatron and --pack none"),
        (["frame_sentences"], recipe.split_sentences, "--split-sentences"),
        (["sentence_spaces"], recipe.by_sentence and recipe.format != "sentences", "--pack bert or --split-sentences"),
        (["splitter", "train_punkt"], recipe.by_sentence, "--format sentences, --pack bert or --split-sentences"),
        (["train_punkt"], recipe.splitter == "punkt", "--splitter punkt"),
        (["double_sep", "constant_segment_ids", "short_rows"], recipe.packing == "bert", "--pack bert"),
        (["tokens_in_batch", "world_size"], tars, "--format nemo-tar"),
        (["batches_per_tar"], tars and not recipe.files, "--format nemo-tar, and no --files"),
    ):
        for name in names:
            if not apply and getattr(recipe, name) != type(recipe).model_fields[name].default:
                yield f"--{name.replace('_', '-')} needs {needs}."


def _files(recipe: "Recipe") -> Iterator[str]:
    if recipe.files and recipe.files % recipe.world_size:
        yield f"--files {recipe.files} must be a multiple of --world-size {recipe.world_size}."
    for split, option in {"train": "--file-pattern", "test": "--held-out-pattern"}.items():
        if (pattern := recipe.pattern_in(split)) is None:
            continue
        if not re.fullmatch(r"(?!\.)[^/\\{}\x00]{1,200}", _PLACEHOLDER.sub("x", pattern)):
            yield f"{option} must be a file's name, with only {{name}}, {{split}}, {{count}}, {{i}} or {{n}} in braces."
        numbered = any(number in ("i", "n") for _, number in _PLACEHOLDER.findall(pattern))
        if not numbered and recipe.files_in(split) != 1:
            yield f"{option} would give a split's files one name. Add {{i}} to it, or set --files 1."

    splits = ["train", *(split for split in ("validation", "test") if getattr(recipe, split))]
    if not recipe.flat or len(splits) == 1:
        return
    if recipe.format in FOLDER_PER_SPLIT:
        yield f"--format {recipe.format} needs a folder for each split, so --flat takes no --validation or --test."
    own = "{split}" if recipe.format == "nanogpt" else ""
    if len({(recipe.pattern_in(split) or own).replace("{split}", split) for split in splits}) < len(splits):
        yield "With --flat, the splits' files would have the same names. Put {split} in --file-pattern."
