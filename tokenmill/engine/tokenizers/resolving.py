"""From a recipe's options to the tokenizer of each column."""

import re
from pathlib import Path
from typing import NamedTuple

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.tokenizers.cache import TokenizerCache
from tokenmill.engine.tokenizers.card import TokenizerInfo
from tokenmill.engine.tokenizers.contract import REFERENCE
from tokenmill.engine.tokenizers.guards.admission import admit
from tokenmill.engine.tokenizers.loading.names import folder_for, library_version
from tokenmill.engine.tokenizers.references import load_reference

_LIBRARIES = {
    "backend": ["tokenizers"],
    "json": ["tokenizers"],
    "slow": ["transformers", "tokenizers", "sentencepiece"],
    "sentencepiece": ["sentencepiece"],
    "bytes": [],
}
_LIKELY_EOS = re.compile(r"eos|end|</s>|sep", re.IGNORECASE)
# The EOS of instruction-tuned models, and that of their base models.
_TURN_ENDS = ("<|im_end|>", "<|eot_id|>", "<|eot|>", "<|return|>", "<|end|>", "<end_of_turn>")
_TEXT_ENDS = ("<|endoftext|>", "<|end_of_text|>", "<eos>", "</s>")


class _Side(NamedTuple):
    name: str | None
    legacy: bool
    dropout: float
    right_to_left: bool
    trained: bool = False


def resolve_columns(job: Job) -> tuple[Tokenizer, ...]:
    recipe = job.recipe
    source = _Side(recipe.tokenizer, recipe.sentencepiece_legacy, recipe.bpe_dropout, recipe.right_to_left)
    sides = [source] * len(recipe.columns)
    if recipe.paired:
        legacy = recipe.target_sentencepiece_legacy
        sides[1] = _Side(
            recipe.target_tokenizer or source.name,
            source.legacy if legacy is None else legacy,
            recipe.target_bpe_dropout,
            recipe.target_right_to_left,
        )
    for column, path in enumerate(job.trained):
        if path:
            sides[column] = sides[column]._replace(name=path, trained=True)
    cache = TokenizerCache.in_cache(job.folders.cache)
    folders = {side: folder_for(side.name, recipe, cache, legacy=side.legacy) for side in dict.fromkeys(sides)}
    recipes = _recipe_for_each(set(folders.values()), recipe)
    resolved = {side: _resolve(side, recipes[folder], folder) for side, folder in folders.items()}
    return tuple(resolved[side] for side in sides)


def _recipe_for_each(folders: set[Path], recipe: Recipe) -> dict[Path, Recipe]:
    """One name cannot serve two vocabularies, so among two tokenizers an option only fills a gap."""
    recipes = dict.fromkeys(folders, recipe)
    for option, roles in (("eos_token", {"eos", "sep"}), ("pad_token", {"pad"})):
        if len(folders) == 1 or getattr(recipe, option) is None:
            continue
        served = {folder for folder in folders if roles & TokenizerInfo.read(folder).roles.keys()}
        if served == folders:
            raise TokenmillError(
                f"With two tokenizers, --{option.replace('_', '-')} is for one that lacks such a token, "
                "and both of these have their own. Leave it out."
            )
        recipes |= {folder: recipes[folder].model_copy(update={option: None}) for folder in served}
    return recipes


def _resolve(side: _Side, recipe: Recipe, folder: Path) -> Tokenizer:
    name = "trained" if side.trained else side.name or "UTF-8"
    info = TokenizerInfo.read(folder)
    roles = info.roles
    eos = _chosen("--eos-token", recipe.eos_token, folder, info, roles.get("eos", roles.get("sep")))
    if eos is None and recipe.eos and side.name:
        likely = [control for control in info.controls if _LIKELY_EOS.search(control)][:3]
        hint = f" (it has {', '.join(map(repr, likely))})" if likely else ""
        raise TokenmillError(
            f"The tokenizer {name} names no EOS or SEP to end documents with. "
            f"Name one with --eos-token{hint}, or add --no-eos."
        )
    prefix, suffix = (info.prefix, info.suffix) if recipe.add_special_tokens else ((), ())
    bos = roles.get("bos", roles.get("cls"))
    notes = list(info.notes)
    # A chat template writes its own BOS.
    if info.asks_for_bos and recipe.bos is None and recipe.add_special_tokens and not recipe.chat:
        prefix = (roles["bos"],)
        notes.append(f"Documents begin with BOS, as the config of {name} asks. AutoTokenizer adds none; see --no-bos.")
    if not prefix and recipe.bos:
        if bos is None:
            raise TokenmillError(
                f"The tokenizer {name} names no BOS or CLS to begin documents with. Add --no-bos"
                + (", or --sentencepiece-legacy to append one." if info.kind == "sentencepiece" else ".")
            )
        prefix = (bos,)
    fingerprint = key_of(folder.name, [library_version(library) for library in _LIBRARIES[info.kind]])
    if side.legacy and info.kind != "sentencepiece" and not recipe.paired:
        raise TokenmillError(f"--sentencepiece-legacy needs a SentencePiece .model, and {name} is not one.")
    if side.dropout and not getattr(load_reference(folder, info, parse=False), "is_bpe", False):
        raise TokenmillError(f"BPE dropout needs a SentencePiece BPE .model, and {name} is not one. Set it to 0.")
    eos_name = recipe.eos_token or next((control for control, token in info.controls.items() if token == eos), "")
    if recipe.eos and not recipe.chat and not recipe.eos_token and eos_name in _TURN_ENDS:
        notes += [
            f"Documents end with {eos_name}, which closes a chat turn. For pretraining, pass --eos-token '{control}'."
            for control in _TEXT_ENDS
            if control in info.controls
        ][:1]
    engine, refusals = REFERENCE, list[str]()
    if recipe.engine == "auto" and info.kind != "bytes":
        engine, refusals = admit(folder, fingerprint, parse=recipe.parses_controls)
    return Tokenizer(
        name=name,
        folder=str(folder),
        fingerprint=fingerprint,
        engine=engine,
        vocab_size=info.vocab_size,
        highest_id=info.highest_id,
        prefix=prefix,
        suffix=suffix,
        special_ids=tuple(sorted({*info.controls.values(), *roles.values()})),
        bos=roles.get("bos"),
        eos=eos,
        eos_name=eos_name,
        pad=_chosen("--pad-token", recipe.pad_token, folder, info, roles.get("pad", eos)),
        unk=roles.get("unk"),
        cls=roles.get("cls"),
        sep=roles.get("sep"),
        mask=roles.get("mask"),
        notes=(*notes, *refusals),
        dropout=side.dropout,
        dropout_seed=recipe.dropout_seed if side.dropout else 0,
        right_to_left=side.right_to_left,
    )


def _chosen(option: str, token: str | None, folder: Path, info: TokenizerInfo, default: int | None) -> int | None:
    """The id of the token that an option names."""
    if token is None:
        return default
    if token in info.controls:
        return info.controls[token]
    reference = load_reference(folder, info, parse=True)
    found = reference.id_of(token)
    if found is None:
        # A byte-level vocabulary spells a newline, say, as another character.
        ids = reference.encode([token.encode(errors="replace")]).values.tolist()
        found = ids[0] if len(ids) == 1 and reference.pieces(ids) == [token] else None
    if found is None or found > info.highest_id:
        hint = f", such as {', '.join(map(repr, list(info.controls)[:5]))}" if info.controls else ""
        raise TokenmillError(f"{option} {token!r} is not one token of this tokenizer. Name one that is{hint}.")
    return found
