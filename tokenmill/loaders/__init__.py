"""Open a finished folder for training, whatever its format. Each framework is imported only when it is used."""

from tokenmill.loaders.examples import TokenDataset
from tokenmill.loaders.pytorch import collate, torch_loader
from tokenmill.loaders.tensorflow import tf_dataset

__all__ = ["TokenDataset", "collate", "tf_dataset", "torch_loader"]
