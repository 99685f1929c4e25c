"""NeMo's MTDataPreproc."""

import json
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

from tokenmill.compat import nemo_steps
from tokenmill.compat.nemo_steps import listed
from tokenmill.compat.nemo_tokenizers import check_library
from tokenmill.engine.core.errors import TokenmillError

_SIDES = ("encoder", "decoder")
_TOKENIZER_DEFAULTS = {
    **dict.fromkeys(["library", "tokenizer_model", "model_name", "vocab_size", "special_tokens"]),
    "coverage": 0.999,
    "training_sample_size": -1,
    "bpe_dropout": 0.0,
    "r2l": False,
    "sentencepiece_legacy": False,
}
_DATA_DEFAULTS = {
    **dict.fromkeys(["src_file_name", "tgt_file_name", "tar_files", "metadata_file"]),
    "use_tarred_dataset": False,
    "clean": True,
    "max_seq_length": 512,
    "tokens_in_batch": 8192,
    "lines_per_dataset_fragment": 1_000_000,
    "num_batches_per_tarfile": 1000,
    "n_preproc_jobs": -2,
    "tar_file_prefix": "parallel",
}
DEFAULTS: dict[str, Any] = {
    "preproc_out_dir": None,
    "shared_tokenizer": True,
    "multilingual": False,
    "src_language": "en",
    "tgt_language": "en",
    "encoder.model_name": None,
    "decoder.model_name": None,
    **{f"train_ds.{name}": value for name, value in _DATA_DEFAULTS.items()},
    **{f"{side}_tokenizer.{name}": value for side in _SIDES for name, value in _TOKENIZER_DEFAULTS.items()},
}
"""Every setting that is read, by its dotted path in the model's configuration."""


def _child(node: Any, name: str) -> Any:
    value = node.get(name, None) if isinstance(node, Mapping) else getattr(node, name, None)
    return None if value == "???" else value


def _rank_and_world_size(trainer: Any) -> tuple[int, int]:
    """Nodes and devices come first, since Lightning's own totals are right only once its processes have started."""
    nodes, devices = _child(trainer, "num_nodes"), _child(trainer, "num_devices")
    size = nodes * devices if nodes and devices else _child(trainer, "world_size") or devices or nodes or 1
    rank = (_child(trainer, "node_rank") or 0) * (devices or 1) + (_child(trainer, "local_rank") or 0)
    return _child(trainer, "global_rank") or rank, size


class MTDataPreproc:
    """Trains the tokenizers and writes the tars that a translation model's configuration asks for.

    `cfg` is the configuration's `model` part: an OmegaConf object, a dataclass or plain dicts. It gains the paths of
    the trained tokenizers and of the metadata.
    """

    train_tokenizers = staticmethod(nemo_steps.train_tokenizers)
    get_enc_dec_tokenizers = staticmethod(nemo_steps.get_enc_dec_tokenizers)
    get_monolingual_tokenizer = staticmethod(nemo_steps.get_monolingual_tokenizer)
    preprocess_parallel_dataset = staticmethod(nemo_steps.preprocess_parallel_dataset)
    preprocess_monolingual_dataset = staticmethod(nemo_steps.preprocess_monolingual_dataset)

    def __init__(self, cfg: Any, trainer: Any = None) -> None:
        self.cfg = cfg
        self.global_rank, self.world_size = _rank_and_world_size(trainer)
        if _child(cfg, "train_ds") is None:
            return
        self._check_libraries()
        corpora = self._corpora() if self._needs_tars() else []
        self._train_missing_models()
        self.encoder_tokenizer_model = self._get("encoder_tokenizer.tokenizer_model")
        self.decoder_tokenizer_model = self._get("decoder_tokenizer.tokenizer_model")
        self.encoder_tokenizer, self.decoder_tokenizer = self.get_enc_dec_tokenizers(**self._tokenizers("r2l"))
        if corpora:
            self._set("train_ds", "metadata_file", [self._write_tars(*corpus) for corpus in corpora])
        elif self._get("train_ds.use_tarred_dataset"):
            self._use_given_tars()

    def _get(self, path: str) -> Any:
        value = self.cfg
        for name in path.split("."):
            value = _child(value, name)
        return DEFAULTS[path] if value is None else value

    def _need(self, path: str, purpose: str) -> Any:
        if not (value := self._get(path)):
            raise TokenmillError(f"{purpose} needs model.{path}.")
        return value

    def _set(self, group: str, name: str, value: Any) -> None:
        node = _child(self.cfg, group)
        if type(node).__name__ == "DictConfig":
            from omegaconf import open_dict

            # Hydra's configurations refuse new keys.
            with open_dict(node):
                node[name] = value
        elif isinstance(node, MutableMapping):
            node[name] = value
        else:
            setattr(node, name, value)

    def _check_libraries(self) -> None:
        libraries = {self._get(f"{side}_tokenizer.library") for side in _SIDES}
        for library in libraries:
            check_library(library)
        if self._get("multilingual") and not libraries <= {"sentencepiece", "byte-level"}:
            raise TokenmillError("A multilingual model needs sentencepiece or byte-level tokenizers.")
        if self._get("shared_tokenizer") and len(libraries) > 1:
            raise TokenmillError("The tokenizers are of different libraries, so set model.shared_tokenizer=false.")

    def _language_lists(self) -> list[list[str]]:
        languages = self._get("src_language"), self._get("tgt_language")
        # YAML reads Norwegian's code, no, as false.
        lists = [value for value in languages if not isinstance(value, str | bool)]
        return [["no" if language is False else language for language in side] for side in lists]

    def _train_missing_models(self) -> None:
        missing = [
            side
            for side in _SIDES
            if self._get(f"{side}_tokenizer.library") == "sentencepiece"
            and not self._get(f"{side}_tokenizer.tokenizer_model")
        ]
        if not missing:
            return
        if self._get("shared_tokenizer") and len(missing) == 1:
            given = [self._get(f"{side}_tokenizer.tokenizer_model") for side in _SIDES if side not in missing]
            self._set(f"{missing[0]}_tokenizer", "tokenizer_model", given[0])
            return
        arguments: dict[str, Any] = {}
        for side in _SIDES:
            arguments[f"{side}_tokenizer_name"] = "sentencepiece" if side in missing else None
            for name in ("tokenizer_vocab_size", "tokenizer_coverage", "training_sample_size", "special_tokens"):
                arguments[f"{side}_{name}"] = self._get(f"{side}_tokenizer.{name.removeprefix('tokenizer_')}")
        languages = self._language_lists() if self._get("multilingual") else []
        models = self.train_tokenizers(
            out_dir=self._need("preproc_out_dir", "Training a tokenizer"),
            src_fname=self._need("train_ds.src_file_name", "Training a tokenizer"),
            tgt_fname=self._need("train_ds.tgt_file_name", "Training a tokenizer"),
            shared_tokenizer=self._get("shared_tokenizer"),
            global_rank=self.global_rank,
            spt_symbols=[f"<{language}>" for side in languages for language in side],
            **arguments,
        )
        for side, model in zip(_SIDES, models, strict=True):
            if side in missing:
                self._set(f"{side}_tokenizer", "tokenizer_model", model)

    def _tokenizers(self, r2l: str) -> dict[str, Any]:
        """Both sides' arguments. NeMo's functions differ in what they call `r2l`."""
        names = {"tokenizer_name": "library", "tokenizer_model": "tokenizer_model", "bpe_dropout": "bpe_dropout"}
        names |= {r2l: "r2l", "tokenizer_legacy": "sentencepiece_legacy"}
        arguments: dict[str, Any] = {}
        for side in _SIDES:
            arguments |= {f"{side}_{name}": self._get(f"{side}_tokenizer.{key}") for name, key in names.items()}
            model_name = self._get(f"{side}.model_name") or self._get(f"{side}_tokenizer.model_name")
            arguments[f"{side}_model_name"] = model_name
        return arguments

    def _needs_tars(self) -> bool:
        given = self._get("train_ds.tar_files") or self._get("train_ds.metadata_file")
        return self._get("train_ds.use_tarred_dataset") and not given

    def _corpora(self) -> list[tuple[str, str, Path]]:
        """Each pair of files, with its folder."""
        out = Path(self._need("preproc_out_dir", "Writing tars"))
        sources, targets = (self._need(f"train_ds.{side}_file_name", "Writing tars") for side in ("src", "tgt"))
        languages = self._language_lists()
        folders = [out] if listed(sources) == [sources] or not languages else [out / code for code in languages[0]]
        if not len(listed(sources)) == len(listed(targets)) == len(folders):
            raise TokenmillError(
                "src_file_name, tgt_file_name and the list in src_language or tgt_language must be equally long."
            )
        if len(set(folders)) < len(folders):
            # NeMo would take the first pair's tars for the second's.
            names = zip(*languages, strict=False)
            folders = [out / "-".join(pair) for pair in names]
        if len(set(folders)) < len(listed(sources)):
            raise TokenmillError("Two pairs of files have the same languages, and so the same folder. Join them.")
        return list(zip(listed(sources), listed(targets), folders, strict=True))

    def _write_tars(self, source: str, target: str, folder: Path) -> str:
        same_names = ["clean", "max_seq_length", "tokens_in_batch", "lines_per_dataset_fragment"]
        same_names += ["num_batches_per_tarfile", "tar_file_prefix"]
        self.train_tar_files, self.train_metadata_file = self.preprocess_parallel_dataset(
            src_fname=source,
            tgt_fname=target,
            out_dir=folder,
            min_seq_length=1,
            global_rank=self.global_rank,
            world_size=self.world_size,
            n_jobs=self._get("train_ds.n_preproc_jobs"),
            **{name: self._get(f"train_ds.{name}") for name in same_names},
            **self._tokenizers("tokenizer_r2l"),
        )
        return self.train_metadata_file

    def _use_given_tars(self) -> None:
        self.train_metadata_file = self._need("train_ds.metadata_file", "A list of tar_files")
        self.train_tar_files = self._get("train_ds.tar_files")
        for path in [] if self.train_tar_files else listed(self.train_metadata_file):
            try:
                names_tars = bool(json.loads(Path(path).read_bytes())["tar_files"])
            except (ValueError, KeyError, TypeError):
                names_tars = False
            if not names_tars:
                raise TokenmillError(f"{path} lists no tar_files. Set model.train_ds.tar_files too.")
