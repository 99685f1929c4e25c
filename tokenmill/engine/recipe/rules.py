"""Which options go together. Each rule yields what is wrong, with its remedy, and the user is told the first."""

import os
import re
from collections.abc import Iterator

from tokenmill.engine.recipe.base import flag
from tokenmill.engine.recipe.output import NO_PACKING
from tokenmill.engine.recipe.running import bucket_url
from tokenmill.engine.recipe.specs import formats_that, packing_spec, packings_that
from tokenmill.engine.recipe.tokenizing import TokenizerOptions
from tokenmill.engine.recipe.training import RESERVED_PIECES, TrainingOptions
from tokenmill.engine.recipe.unchecked import UncheckedRecipe
from tokenmill.engine.recipe.urls import scheme_of, without_credentials

_PLACEHOLDER = re.compile(r"\{(name|split)\}|\{(i|n|count)(?::0?\d?d)?\}")
_SECRET = re.compile(r"[A-Za-z_]\w*=[a-z0-9-]+")


def check(recipe: UncheckedRecipe) -> None:
    """Also unsets the options that the format has no use for, but does not mind."""
    for rule in (_inputs, _sources, _tokenizer):
        for problem in rule(recipe):
            raise ValueError(problem)
    if recipe.format_spec.holds_text:
        recipe.tokenizer = None  # A recipe file may name the one that its other formats need.
    if recipe.pack in recipe.format_spec.implied_packings:
        recipe.pack = recipe.seq_len = None
    for rule in (_contents, _rows, _idle_options, _files, _shaping, _chat, _training, _running, _length_ratio):
        for problem in rule(recipe):
            raise ValueError(problem)


def _is_set(recipe: UncheckedRecipe, name: str) -> bool:
    return getattr(recipe, name) != type(recipe).model_fields[name].default


def _formats_taking(option: str) -> str:
    return "--format " + formats_that(lambda format: option in format.options)


def _packings_taking(option: str) -> str:
    return "--pack " + packings_that(lambda packing: option in packing.options)


def _inputs(recipe: UncheckedRecipe) -> Iterator[str]:
    if len(set(recipe.field)) < len(recipe.field):
        yield "--field names the same field twice"
    if recipe.min_chars and recipe.max_chars and recipe.min_chars > recipe.max_chars:
        yield "--min-chars is above --max-chars, which would leave out everything"
    if recipe.held_out_sample_size and not recipe.keep_splits:
        yield "--held-out-sample-size is for a source's own splits, so it needs --keep-splits"
    if recipe.chat and (recipe.min_chars or recipe.max_chars):
        yield "--min-chars and --max-chars cannot measure --chat: use --min-tokens and --max-tokens"
    if recipe.chat and len(recipe.field) > 1:
        yield "--chat reads one conversation from each record, so it goes with a single --field"
    conflict = recipe.truncate_chars or recipe.paired or recipe.chat or recipe.by_sentence
    if recipe.sentence_lists and (conflict or "sentence_lists" not in recipe.format_spec.options):
        yield (
            f"--sentence-lists is for {_formats_taking('sentence_lists')}, without --truncate-chars, --target, "
            "--chat or sentence splitting"
        )
    if recipe.paired and len(recipe.field) > 1:
        yield "a pair has one source side, so --target goes with a single --field"
    shared_target = sum(source.target is None for source in recipe.sources) > 1 and recipe.target
    if shared_target and ("://" in shared_target or os.path.isfile(shared_target)):  # noqa: PTH113 - Path may raise
        yield "one --target file cannot go with several sources: give each its target in a recipe"


def _sources(recipe: UncheckedRecipe) -> Iterator[str]:
    paired, on_hub = recipe.paired, [source.path.startswith(("hf://", "${")) for source in recipe.sources]
    for source, may_be_on_hub in zip(recipe.sources, on_hub, strict=True):
        name = without_credentials(source.path)
        if source.field and len(source.field) != len(recipe.field):
            yield f"{name} names {len(source.field)} fields, but --field names {len(recipe.field)}"
        if paired and not recipe.option(source, "target"):
            yield f"{name} has no target, but other sources have one"
        if paired and recipe.option(source, "text_unit") not in (None, "line"):
            yield "--target pairs lines with lines, so --text-unit can only be line"
        if recipe.option(source, "limit") and (recipe.option(source, "sample_size") or recipe.held_out_sample_size):
            yield "--limit takes the first documents and --sample-size random ones: choose one"
        if source.sha256 and recipe.streaming:
            yield f"--streaming cannot check the sha256 of {name}: leave out one of the two"
        if (source.config or source.revision) and not may_be_on_hub:
            yield f"{name} is not a Hub data set, so it has no config or revision"
    if (recipe.config or recipe.revision) and not any(on_hub):
        yield "--config and --revision are for sources such as hf://datasets/OWNER/NAME"


def _tokenizer(recipe: UncheckedRecipe) -> Iterator[str]:
    if recipe.merges and recipe.lowercase is not None:
        yield "--merges is for a GPT-2 vocab.json and --lowercase for a BERT vocab.txt: drop one"
    for name in TokenizerOptions.model_fields:
        if name.startswith("target_") and getattr(recipe, name) and not recipe.paired:
            yield f"{flag(name)} is for one side of a pair, so it needs --target"
    if recipe.chat and (recipe.bpe_dropout or recipe.right_to_left):
        yield "--bpe-dropout and --right-to-left cannot be combined with --chat"
    for name in ("min_tokens", "max_tokens", "token_budget"):
        if getattr(recipe, name) and recipe.format_spec.holds_text and recipe.tokenizer not in (None, "bytes"):
            yield (
                f"--format {recipe.format} tokenizes nothing, so {flag(name)} would count bytes, not "
                f"the tokens of {recipe.tokenizer}. To count bytes, leave out --tokenizer."
            )


def _contents(recipe: UncheckedRecipe) -> Iterator[str]:
    format, packing = recipe.format_spec, recipe.packing_spec
    if recipe.tokenizer is None and not format.holds_text and not recipe.trained_columns:
        yield "Name a tokenizer with --tokenizer, such as openai-community/gpt2, or train one with --vocab-size."
    if recipe.chat and not format.holds_loss_masks:
        others = formats_that(lambda other: other.holds_loss_masks)
        yield f"--format {recipe.format} cannot hold the loss masks of --chat. Use --format {others}."
    if recipe.packing not in format.packings:
        takes = ", ".join(format.packings + format.implied_packings)
        yield f"--format {recipe.format} cannot express --pack {recipe.packing}. It takes: {takes}."
    if recipe.chat and not packing.takes_chat:
        others = packings_that(lambda other: other.takes_chat)
        yield f"--pack {recipe.packing} would cut the conversations of --chat. Use --pack {others}."
    if recipe.paired and not format.holds_pairs:
        others = formats_that(lambda other: other.holds_pairs)
        yield f"--format {recipe.format} cannot keep the pairs of --target apart. Use {others}."
    if recipe.paired and (packing.needs_seq_len or recipe.split_sentences):
        yield (
            "The pairs of --target stay whole, so they take no --pack, --seq-len or --split-sentences. "
            "To drop long ones, use --max-tokens."
        )
    if format.files_per_field and len(recipe.columns) > 1 and packing.needs_seq_len:
        yield f"--format {recipe.format} writes each --field on its own, so --pack {recipe.packing} takes only one."
    if recipe.keep_blank == "all" and packing.needs_seq_len:
        yield (
            f"--pack {recipe.packing} has no place for the empty documents of --keep-blank all. "
            f"Use --pack {NO_PACKING}."
        )


def _rows(recipe: UncheckedRecipe) -> Iterator[str]:
    format, packing, length = recipe.format_spec, recipe.packing_spec, recipe.seq_len
    if packing.needs_seq_len and not length:
        yield f"--pack {recipe.packing}{'' if recipe.pack else f', the default for {recipe.format},'} needs --seq-len."
    if length and not packing.needs_seq_len and not recipe.chat:
        others = [name for name in format.packings if packing_spec(name).needs_seq_len]
        remedy = f", or use --pack {' or '.join(others)}" if others else ""
        yield f"--seq-len does nothing with --format {recipe.format} and --pack {recipe.packing}. Leave it out{remedy}."
    if length and length < packing.min_seq_len(recipe):
        yield f"--seq-len {length} leaves no room for text between the special tokens of --pack {recipe.packing}."
    if recipe.pad and format.bare_ids:
        yield f"--format {recipe.format} has no mask, so a trainer would learn the padding of --pad. Leave it out."
    if recipe.pad and not length:
        yield "--pad fills rows up to --seq-len, so it needs that."
    if recipe.pad is False and format.needs_padding:
        yield f"--format {recipe.format} needs rows of equal length, so it cannot take --no-pad."
    if recipe.chat and length and length % recipe.pad_to_multiple:
        yield f"--seq-len {length} must be a multiple of --pad-to-multiple {recipe.pad_to_multiple}."


def _idle_options(recipe: UncheckedRecipe) -> Iterator[str]:
    """Each line gives options, what they need besides a format or packing that declares them, and all that in words."""
    declared = {*recipe.format_spec.options, *recipe.packing_spec.options}
    declared |= {"overlong", "pad_to_multiple", "frame_sentences"}
    if recipe.split_sentences:
        declared |= {"sentence_spaces", "splitter", "train_punkt"}
    for names, applies, needs in (
        (["special_tokens_mask"], not recipe.chat, "{formats}, and no --chat"),
        (["token_type_ids", "position_ids", "torch_format"], True, "{formats}"),
        (["overlong"], recipe.chat and recipe.seq_len, "--chat and --seq-len"),
        (["pad_to_multiple"], recipe.chat, "--chat"),
        (["split_sentences"], not recipe.seq_len, f"{{formats}} and --pack {NO_PACKING}"),
        (["frame_sentences"], recipe.split_sentences, "--split-sentences"),
        (["sentence_spaces"], True, "{packings} or --split-sentences"),
        (["splitter", "train_punkt"], True, "{formats}, {packings} or --split-sentences"),
        (["train_punkt"], recipe.splitter == "punkt", "--splitter punkt"),
        (["double_sep", "constant_segment_ids", "short_rows"], True, "{packings}"),
        (["tokens_in_batch", "world_size"], True, "{formats}"),
        (["batches_per_tar"], not recipe.files, "{formats}, and no --files"),
    ):
        for name in names:
            if _is_set(recipe, name) and not (applies and name in declared):
                words = needs.format(formats=_formats_taking(name), packings=_packings_taking(name))
                yield f"{flag(name)} needs {words}."


def _files(recipe: UncheckedRecipe) -> Iterator[str]:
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
    if recipe.format_spec.folder_per_split:
        yield f"--format {recipe.format} needs a folder for each split, so --flat takes no --validation or --test."
    own = "{split}" if recipe.format_spec.split_in_names else ""
    if len({(recipe.pattern_in(split) or own).replace("{split}", split) for split in splits}) < len(splits):
        yield "With --flat, the splits' files would have the same names. Put {split} in --file-pattern."


def _shaping(recipe: UncheckedRecipe) -> Iterator[str]:
    if recipe.validation + recipe.test >= 1:
        yield "--validation and --test leave nothing to train on: they must add up to less than 1"
    if recipe.min_tokens and recipe.max_tokens and recipe.min_tokens > recipe.max_tokens:
        yield "--min-tokens is above --max-tokens, which would drop everything"
    if recipe.weight and len(recipe.weight) != len(recipe.sources):
        yield (
            f"--weight is needed once for each source, in order: found {len(recipe.weight)} for {len(recipe.sources)}. "
            "Quote a glob, so that it counts as one source"
        )
    if 0 < len(recipe.weights) < len(recipe.sources):
        yield "only some sources have a weight: give one to each, or to none"
    if recipe.max_epochs > 1 and not recipe.mixes:
        wanted = "--token-budget" if recipe.separate_sources else "weights for several sources, or --token-budget"
        yield f"--max-epochs repeats a source to reach its share, so it needs {wanted}"
    if recipe.separate_sources and "separate_sources" not in recipe.format_spec.options:
        yield f"--separate-sources writes a blend for the trainer, so it needs {_formats_taking('separate_sources')}"
    if recipe.separate_sources and len(recipe.columns) > 1:
        yield "--separate-sources blends one text per document: give one --field, and no --target"


def _chat(recipe: UncheckedRecipe) -> Iterator[str]:
    if not recipe.chat and (recipe.chat_template or recipe.chat_date or recipe.train_on != "assistant"):
        yield "--chat-template, --chat-date and --train-on are for conversations, so they need --chat"
    conflicts = {
        "--target": recipe.paired,
        "--truncate-chars": recipe.truncate_chars,
        "--keep-blank": _is_set(recipe, "keep_blank"),
        "--bos": recipe.bos,
    }
    for option, given in conflicts.items():
        if recipe.chat and given:
            yield f"{option} cannot be combined with --chat, where the template makes the text"


def _training(recipe: UncheckedRecipe) -> Iterator[str]:
    if recipe.vocab_size and recipe.tokenizer:
        yield "--vocab-size trains a tokenizer and --tokenizer names one: drop either"
    if recipe.target_vocab_size and (recipe.target_tokenizer or not recipe.paired):
        yield "--target-vocab-size needs --target, and takes the place of --target-tokenizer"
    if recipe.vocab_size and (recipe.chat or recipe.format_spec.holds_text):
        textual = formats_that(lambda format: format.holds_text)
        yield f"--vocab-size cannot be combined with --chat or --format {textual}"
    symbols = [*RESERVED_PIECES, *recipe.control_symbol, *recipe.user_symbol]
    if len(set(symbols)) < len(symbols):
        yield f"--control-symbol and --user-symbol must differ from each other and from {' '.join(RESERVED_PIECES)}"
    for name in TrainingOptions.model_fields:
        if _is_set(recipe, name) and not recipe.trained_columns:
            yield f"{flag(name)} is for training a tokenizer: give --vocab-size, not --tokenizer"


def _running(recipe: UncheckedRecipe) -> Iterator[str]:
    for name, location in (("--out", recipe.out), ("--cache-dir or TOKENMILL_CACHE", recipe.shared_cache)):
        if location and scheme_of(location) and not bucket_url(location):
            yield (
                f"{name} must be a folder, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX, with any credentials in the "
                "environment"
            )
    for name, location in (("--work-dir", recipe.work_dir), ("--manifest-dir", recipe.manifest_dir)):
        if location and scheme_of(location):
            yield f"{name} must be a local folder"
    if recipe.manifest_dir and bucket_url(recipe.out):
        yield "in object storage the manifest lies beside the data, so leave out --manifest-dir"
    if not all(map(_SECRET.fullmatch, recipe.secret)):
        yield "--secret takes a variable and the name of a Secret block, such as HF_TOKEN=hub-token"


def _length_ratio(recipe: UncheckedRecipe) -> Iterator[str]:
    if recipe.max_length_ratio and not recipe.paired:
        yield "--max-length-ratio compares the sides of a pair, so it needs --target"
