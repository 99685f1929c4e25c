"""Fetches, checks and probes the tokenizer of each column."""

import re
from pathlib import Path

from msgspec import structs

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.tokenizer import REFERENCE, Tokenizer
from tokenmill.engine.tokenizers.guards.admission import admit
from tokenmill.engine.tokenizers.info import TokenizerInfo
from tokenmill.engine.tokenizers.loading.names import folder_for, library_version
from tokenmill.engine.tokenizers.references import load_reference
from tokenmill.engine.tokenizers.settings import TokenizerSettings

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


def resolve_columns(columns: list[TokenizerSettings]) -> tuple[Tokenizer, ...]:
    folders = {settings: folder_for(settings) for settings in dict.fromkeys(columns)}
    unused = _unused_options(columns[0], set(folders.values()))
    found = {
        settings: _resolve(structs.replace(settings, **unused[folder]), folder) for settings, folder in folders.items()
    }
    return tuple(found[settings] for settings in columns)


def _unused_options(settings: TokenizerSettings, folders: set[Path]) -> dict[Path, dict[str, None]]:
    """One name cannot serve two vocabularies, so among two tokenizers an option only fills a gap."""
    unused: dict[Path, dict[str, None]] = {folder: {} for folder in folders}
    for option, roles in (("eos_token", {"eos", "sep"}), ("pad_token", {"pad"})):
        if len(folders) == 1 or getattr(settings, option) is None:
            continue
        served = {folder for folder in folders if roles & TokenizerInfo.read(folder).roles.keys()}
        if served == folders:
            raise TokenmillError(
                f"With two tokenizers, --{option.replace('_', '-')} is for one that lacks such a token, "
                "and both of these have their own. Leave it out."
            )
        for folder in served:
            unused[folder][option] = None
    return unused


def _resolve(settings: TokenizerSettings, folder: Path) -> Tokenizer:
    name = "trained" if settings.is_trained else settings.tokenizer or "UTF-8"
    info = TokenizerInfo.read(folder)
    roles = info.roles
    eos = _token_id("--eos-token", settings.eos_token, folder, info, roles.get("eos", roles.get("sep")))
    if eos is None and settings.eos and settings.tokenizer:
        likely = [control for control in info.controls if _LIKELY_EOS.search(control)][:3]
        hint = f" (it has {', '.join(map(repr, likely))})" if likely else ""
        raise TokenmillError(
            f"The tokenizer {name} names no EOS or SEP to end documents with. "
            f"Name one with --eos-token{hint}, or add --no-eos."
        )
    prefix, suffix = (info.prefix, info.suffix) if settings.add_special_tokens else ((), ())
    bos = roles.get("bos", roles.get("cls"))
    notes = list(info.notes)
    # A chat template writes its own BOS.
    if info.asks_for_bos and settings.bos is None and settings.add_special_tokens and not settings.chat:
        prefix = (roles["bos"],)
        notes.append(f"Documents begin with BOS, as the config of {name} asks. AutoTokenizer adds none; see --no-bos.")
    if not prefix and settings.bos:
        if bos is None:
            raise TokenmillError(
                f"The tokenizer {name} names no BOS or CLS to begin documents with. Add --no-bos"
                + (", or --sentencepiece-legacy to append one." if info.kind == "sentencepiece" else ".")
            )
        prefix = (bos,)
    fingerprint = key_of(folder.name, [library_version(library) for library in _LIBRARIES[info.kind]])
    if settings.sentencepiece_legacy and info.kind != "sentencepiece" and not settings.paired:
        raise TokenmillError(f"--sentencepiece-legacy needs a SentencePiece .model, and {name} is not one.")
    if settings.bpe_dropout and not getattr(load_reference(folder, info, parse=False), "is_bpe", False):
        raise TokenmillError(f"BPE dropout needs a SentencePiece BPE .model, and {name} is not one. Set it to 0.")
    eos_name = settings.eos_token or next((control for control, token in info.controls.items() if token == eos), "")
    if settings.eos and not settings.chat and not settings.eos_token and eos_name in _TURN_ENDS:
        notes += [
            f"Documents end with {eos_name}, which closes a chat turn. For pretraining, pass --eos-token '{control}'."
            for control in _TEXT_ENDS
            if control in info.controls
        ][:1]
    engine, refusals = REFERENCE, list[str]()
    if settings.engine == "auto" and info.kind != "bytes":
        engine, refusals = admit(folder, fingerprint, parse=settings.parses_controls)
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
        pad=_token_id("--pad-token", settings.pad_token, folder, info, roles.get("pad", eos)),
        unk=roles.get("unk"),
        cls=roles.get("cls"),
        sep=roles.get("sep"),
        mask=roles.get("mask"),
        notes=(*notes, *refusals),
        dropout=float(settings.bpe_dropout),
        dropout_seed=settings.dropout_seed if settings.bpe_dropout else 0,
        right_to_left=settings.right_to_left,
    )


def _token_id(option: str, token: str | None, folder: Path, info: TokenizerInfo, default: int | None) -> int | None:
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
