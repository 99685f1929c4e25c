"""The UI's forms: one with every option of the recipe, and a short one for each script that tokenmill replaces."""

from dataclasses import dataclass, field
from typing import Any

from tokenmill.engine.recipe import Recipe

Schema = dict[str, Any]

_FIRST = ("sources", "tokenizer", "out", "format", "pack", "seq_len")


@dataclass(frozen=True)
class Form:
    name: str
    description: str
    options: str = ""
    """The fields that it shows after the sources and before the few that all forms end with. Empty for all."""
    values: dict[str, Any] = field(default_factory=dict)
    """What a run gets unless it says otherwise. Each is among its options."""
    needed: str = "tokenizer"

    def schema(self) -> Schema:
        """Of the flow's parameters."""
        recipe = Recipe.model_json_schema()
        fields = recipe["properties"]
        names = ["sources", *self.options.split(), "on_bad_record", "workers"] if self.options else [*_FIRST, *fields]
        shown = {name: fields[name] for name in names}
        path = {"type": "string", "title": "Path"}
        detailed = _object(recipe["$defs"]["Source"]["properties"], ["path"]) | {"title": "With its own options"}
        shown["sources"]["items"] = path if self.options else {"anyOf": [path, detailed]}
        for name, value in self.values.items():
            shown[name]["default"] = value
            shown[name]["description"] += f" Left empty, it is {value} here."
        form = _object(shown, [*recipe["required"], *self.needed.split()])
        form |= {"title": "Recipe", "description": self.description, "position": 0}
        folder = {"type": "string", "title": "Folder", "description": "Relative paths start here.", "position": 1}
        parameters = {"recipe": form, "folder": folder}
        return {"type": "object", "title": "Parameters", "properties": parameters, "required": ["recipe"]}


def _object(fields: dict[str, Schema], required: list[str]) -> Schema:
    shown = {name: _plain(name, field) | {"position": number} for number, (name, field) in enumerate(fields.items())}
    return {"type": "object", "properties": shown, "required": required}


def _plain(name: str, schema: Schema) -> Schema:
    """One input for a field. The UI would draw a tab for each type that it may have, None among them."""
    plain = {key: value for key, value in schema.items() if key != "anyOf" and value is not None}
    plain |= schema.get("anyOf", [{}])[0]
    if isinstance(plain.get("type"), list):
        plain["type"] = plain["type"][0]
    if plain.get("type") == "boolean" and "default" not in plain:
        plain["enum"] = [True, False]  # A switch could not be left unset.
    description = " ".join(schema.get("description", "").split())
    return plain | {"title": name.replace("_", " ").capitalize(), "description": description}


FORMS = (
    Form("any-recipe", "Any job, with every option of tokenmill build.", needed=""),
    Form(
        "megatron",
        "Indexed .bin and .idx files for Megatron, as from preprocess_data.py or megatron_preprocess_data.",
        "tokenizer out field name eos special_tokens truncate_chars split_sentences validation test",
    ),
    Form(
        "nlp-dataset",
        "Rows of equal length in a Hugging Face data set, as from NLPDataset.",
        "tokenizer out format pack seq_len field config split test sample_size special_tokens",
        {"format": "arrow", "pack": "concat", "seq_len": 1024, "test": 0.1},
    ),
    Form(
        "camembert-tfrecords",
        "TFRecords of segment pairs for BERT-style pre-training, as from CamemBERTv2's builder.",
        "tokenizer out format seq_len field config files language splitter double_sep constant_segment_ids",
        {"format": "tfrecord", "seq_len": 512},
    ),
    Form(
        "nemo-translation",
        "Tarred batches of sentence pairs, as from NeMo's MTDataPreproc.",
        "target out tokenizer target_tokenizer vocab_size format tokens_in_batch batches_per_tar max_tokens world_size",
        {"format": "nemo-tar", "max_tokens": 512},
        needed="target",
    ),
    Form(
        "bert-sentence-shards",
        "Text shards with one sentence a line, as from ExtremeBERT's shard_data.",
        "out format files test text_unit field config language splitter",
        {"format": "sentences", "test": 0.1},
        needed="",
    ),
)
