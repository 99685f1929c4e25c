"""MTDataPreproc from NeMo's configuration file and Hydra's dotted overrides."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tokenmill.compat.common import tell
from tokenmill.compat.nemo import DEFAULTS, MTDataPreproc
from tokenmill.engine.core.errors import TokenmillError

_TRAINER_KEYS = ("trainer.devices", "trainer.gpus", "trainer.num_nodes")


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tokenmill compat nemo-mt", description="Trains the tokenizers and writes the tars of a NeMo translation model."
    )
    parser.add_argument("config", type=Path, metavar="CONFIG.yaml", help="with a `model` part, and perhaps a `trainer`")
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="KEY=VALUE", help="such as model.train_ds.tokens_in_batch=16000"
    )
    return parser


def read_config(path: Path, overrides: Sequence[str]) -> Any:
    import yaml
    from omegaconf import DictConfig, OmegaConf

    try:
        config = OmegaConf.create(path.read_text("utf-8-sig"))
    except (OSError, ValueError, AssertionError, yaml.YAMLError) as error:
        raise TokenmillError(f"Cannot read the configuration {path}: {error}") from None
    if not isinstance(config, DictConfig):
        raise TokenmillError(f"{path} must hold keys and values, with the model's under `model`.")
    if "model" not in config:
        config = OmegaConf.create({"model": config})
    for override in overrides:
        key, equals, value = override.lstrip("+~").partition("=")
        if override.startswith("~"):
            value = "null"
        elif not equals:
            raise TokenmillError(f"{override!r} is not an override. Write it as KEY=VALUE.")
        if not override.startswith("+") and not _is_known(OmegaConf.to_container(config), key):
            raise TokenmillError(f"{key} is not in {path}. Check its spelling, or add it with +{key}=VALUE.")
        try:
            config.merge_with_dotlist([f"{key}={value}"])
        except (ValueError, yaml.YAMLError) as error:
            raise TokenmillError(f"Cannot read the value of {key}: {error}") from None
    return config


def _is_known(node: Any, key: str) -> bool:
    if key in _TRAINER_KEYS or (key.startswith("model.") and key.removeprefix("model.") in DEFAULTS):
        return True
    for name in key.split("."):
        if not isinstance(node, dict) or name not in node:
            return False
        node = node[name]
    return True


def trainer_of(config: Any) -> SimpleNamespace:
    """Stands in for the Lightning trainer that the configuration describes."""
    settings = config.get("trainer", None) or {}
    devices = settings.get("devices", None) or settings.get("gpus", None) or 1
    if devices in (-1, "auto", "-1"):
        tell("The number of devices is not given, so the tars are made for one a node. Set trainer.devices.")
        devices = 1
    if isinstance(devices, str):
        devices = int(devices) if devices.isdigit() else [device for device in devices.split(",") if device]
    count = devices if isinstance(devices, int) else len(devices)
    return SimpleNamespace(node_rank=0, local_rank=0, num_devices=count, num_nodes=settings.get("num_nodes", 1) or 1)


def main(words: Sequence[str]) -> None:
    arguments = parser().parse_args(words)
    from omegaconf.errors import OmegaConfBaseException

    try:
        config = read_config(arguments.config, arguments.overrides)
        if not config.model or not config.model.get("train_ds", None):
            raise TokenmillError(f"{arguments.config} has no model.train_ds, so there is nothing to prepare.")
        model = MTDataPreproc(config.model, trainer_of(config)).cfg
    except OmegaConfBaseException as error:
        raise TokenmillError(f"{arguments.config}: {str(error).splitlines()[0]}") from None
    if not model.train_ds.get("use_tarred_dataset", False):
        tell("No tars were written. For those, set model.train_ds.use_tarred_dataset=true.")
    print("Overrides for training:")
    results = {"encoder_tokenizer": "tokenizer_model", "decoder_tokenizer": "tokenizer_model"}
    for group, name in (results | {"train_ds": "metadata_file"}).items():
        if value := model[group].get(name, None):
            print(f"  model.{group}.{name}={value if isinstance(value, str) else '[' + ','.join(value) + ']'}")
