"""Language codes, and the names that NLTK's models go by."""

import re

PUNKT_NAMES = {
    "cs": "czech",
    "da": "danish",
    "de": "german",
    "el": "greek",
    "en": "english",
    "es": "spanish",
    "et": "estonian",
    "fi": "finnish",
    "fr": "french",
    "it": "italian",
    "ml": "malayalam",
    "nl": "dutch",
    "no": "norwegian",
    "pl": "polish",
    "pt": "portuguese",
    "ru": "russian",
    "sl": "slovene",
    "sv": "swedish",
    "tr": "turkish",
}


def language_code(value: str) -> str:
    """The code for what a user typed: "fr", "fr-FR" or NLTK's "french"."""
    typed = re.split("[-_]", value.strip().lower())[0]
    code = {name: code for code, name in PUNKT_NAMES.items()}.get(typed, typed)
    if not re.fullmatch("[a-z]{2,3}", code):
        raise ValueError("give an ISO 639 code, such as en, fr or ja")
    return code
