"""Data sets that older scripts call by names which the Hub no longer knows."""

from typing import NamedTuple

from tokenmill.engine.core.errors import TokenmillError


class Current(NamedTuple):
    id: str
    config: str | None = None
    """The one that the old name meant."""


_WIKIPEDIA = Current("wikimedia/wikipedia", "20231101.en")
_PUBLISHED = {
    "wikitext": Current("Salesforce/wikitext"),
    "wikitext-2": Current("Salesforce/wikitext", "wikitext-2-raw-v1"),
    "wikitext-103": Current("Salesforce/wikitext", "wikitext-103-raw-v1"),
    "c4": Current("allenai/c4", "en.noblocklist"),
    "cc_news": Current("vblagoje/cc_news"),
    "openwebtext": Current("Skylion007/openwebtext"),
    "wikipedia": _WIKIPEDIA,
    "olm/wikipedia": _WIKIPEDIA,
}
_SLIMPAJAMA = ["gmongaras/SlimPajama-627B_Reupload", "DKYoon/SlimPajama-6B"]
_COPIES = {
    "pg19": ["emozilla/pg19"],
    "bookcorpus": ["rojagtap/bookcorpus"],
    "bookcorpusopen": ["lucadiliello/bookcorpusopen"],
    "slimpajama": _SLIMPAJAMA,
    "cerebras/slimpajama-627b": _SLIMPAJAMA,
}


def current_name(name: str, config: str | None) -> Current:
    """The id and configuration to ask the Hub for. A third party's copy is never chosen for the user."""
    if "/" not in name and (copies := copies_of(name)):
        raise TokenmillError(f"Its publisher no longer offers {name} on the Hub. {copies}")
    if not (known := _PUBLISHED.get(name.lower())):
        return Current(name, config)
    if known is _WIKIPEDIA and config:
        return Current(known.id, f"20231101.{config.rpartition('.')[2]}")  # The one snapshot that is offered.
    return Current(known.id, config or known.config)


def copies_of(name: str) -> str:
    copies = " or ".join(f"hf://datasets/{copy}" for copy in _COPIES.get(name.lower(), ()))
    return copies and f"There is only a third party's copy; if you trust it, name it as the source: {copies}"


def advice_for(path: str) -> str:
    """What to say of a local path that does not exist."""
    if known := _PUBLISHED.get(path.lower()):
        config = f" --config {known.config}" if known.config else ""
        return f"For the Hub data set, name hf://datasets/{known.id}{config}"
    if copies := copies_of(path):
        return f"If you mean the Hub data set: {copies}"
    looks_like_id = path.count("/") == 1 and "." not in path and not path.startswith(("/", "~"))
    return f"For a Hub data set, name hf://datasets/{path}" if looks_like_id else "Check the path."
