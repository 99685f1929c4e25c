"""nanoGPT's train.bin and val.bin: bare uint16."""

import pickle
import shlex
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from tokenmill.engine.core.arrays import Array, offsets_of
from tokenmill.engine.core.splits import FileSet, Stream
from tokenmill.engine.formats.bare import Bare, BareReader, BareWriter
from tokenmill.engine.formats.reading import StoredRows
from tokenmill.engine.storage.manifest import Manifest

_SPLIT_NAMES = {"train": "train", "validation": "val", "test": "test"}
_GPT2_VOCABULARY = 50_257
_STRIDE = 1 << 12


class NanoGpt(Bare):
    writer_type = BareWriter
    packings, implied_packings = ("none",), ("concat",)
    id_limit = 1 << 16
    default_files = 1
    split_in_names = True
    suffix = ".bin"

    def default_pattern(self, files: FileSet) -> str:
        name = "" if self.name(files.stream) == "data" else "{name}_"
        return name + _SPLIT_NAMES[files.stream.split] + ("_{i:05d}" if files.count > 1 else "")

    def extras(self, sets: Mapping[FileSet, Mapping[str, int]], fingerprint: str) -> dict[str, bytes]:
        meta = self._meta_path
        return {meta: pickle.dumps({"vocab_size": self.job.highest_id + 1}, protocol=4)} if meta else {}

    @property
    def _meta_path(self) -> str | None:
        """Without the file nanoGPT assumes GPT-2."""
        return None if self.job.highest_id + 1 == _GPT2_VOCABULARY else f"{self.folder(Stream('train'))}meta.pkl"

    def usage(self, manifest: Manifest) -> str:
        """nanoGPT reads just train.bin, val.bin and meta.pkl, from one folder."""
        paths, out, meta = self.paths_in(manifest), self.job.folders.out, self._meta_path
        wanted = {f"{_SPLIT_NAMES[split]}.bin": files for split, files in paths.items() if split != "test"}
        wanted |= {"meta.pkl": [out / meta]} if meta else {}
        if all(files == [out / name] for name, files in wanted.items()):
            lines = [shlex.join(["python", "train.py", f"--dataset={out}"])]
        else:
            steps = [
                ("ln -s {} {}" if len(files) == 1 else "cat {} > {}").format(
                    shlex.join(map(str, files)), f"data/corpus/{name}"
                )
                for name, files in wanted.items()
            ]
            lines = [" && ".join(["mkdir data/corpus", *steps, "python train.py --dataset=corpus"])]
        if "validation" not in paths:
            lines.append("# train.py also needs a val.bin. Build with --validation.")
        if meta:
            lines.append("# sample.py knows only GPT-2 and characters. Give it this tokenizer's encode and decode.")
        return "\n".join(lines)


class NanoGptReader(BareReader):
    """The file does not say where documents end, so the trace does."""

    @cached_property
    def _milestones(self) -> Array:
        """Where every _STRIDE-th document starts."""
        firsts = range(0, len(self), _STRIDE)
        starts = offsets_of([self.text_lengths(first, min(first + _STRIDE, len(self))).sum() for first in firsts])
        self.expect(starts[-1] == len(self.tokens), self.trace_path, "its lengths do not add up to the data's")
        return starts

    def _read(self, start: int, stop: int) -> StoredRows:
        milestone, further = divmod(start, _STRIDE)
        borders = self._milestones[milestone] + offsets_of(self.text_lengths(start - further, stop))
        return self.between(borders[further:])

    def document_starts(self, start: int, stop: int) -> Array:
        first, last = (np.searchsorted(self._milestones, [start, stop - 1], "right") - 1).tolist()
        lengths = self.text_lengths(first * _STRIDE, min((last + 1) * _STRIDE, len(self)))
        return self._milestones[first] + offsets_of(lengths)


FORMAT, READER = NanoGpt, NanoGptReader
