"""Every job's input, derived from the start of one JSON Lines corpus and kept for the next run."""

import csv
import json
import shutil
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

FULL_SIZE_MB = 10_000


def _record(text: str) -> bytes:
    return json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n"


@dataclass(frozen=True)
class Inputs:
    """Sizes are in MB for a corpus of 10 GB, and shrink with a smaller one."""

    corpus: Path
    folder: Path
    multilingual: Path | None = None

    def _lines(self, megabytes: float) -> Iterator[bytes]:
        left = megabytes * min(1e6, self.corpus.stat().st_size / FULL_SIZE_MB)
        with self.corpus.open("rb") as lines:
            for line in lines:
                yield line
                left -= len(line)
                if left <= 0:
                    return

    def _texts(self, megabytes: float) -> Iterator[str]:
        return (json.loads(line)["text"] for line in self._lines(megabytes))

    def _made(self, name: str, make: Callable[[Path], object]) -> Path:
        path = self.folder / name
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            make(draft := path.with_name(f"draft-{name}"))
            draft.rename(path)
        return path

    def _written(self, name: str, lines: Iterator[bytes]) -> Path:
        def write(path: Path) -> None:
            with path.open("wb") as file:
                file.writelines(lines)

        return self._made(name, write)

    def text(self, megabytes: float) -> Path:
        if megabytes == FULL_SIZE_MB and self.corpus.stat().st_size < FULL_SIZE_MB * 1.01e6:
            return self.corpus
        return self._written(f"text-{megabytes}.jsonl", self._lines(megabytes))

    def text_in_pieces(self, megabytes: float, count: int) -> Path:
        def deal(folder: Path) -> None:
            folder.mkdir(exist_ok=True)
            for number in range(count):
                with (folder / f"{number}.jsonl").open("wb") as file:
                    file.writelines(islice(self._lines(megabytes), number, None, count))

        return self._made(f"text-{megabytes}-in-{count}", deal)

    def compressed(self, megabytes: float, suffix: str) -> Path:
        import pyarrow
        from isal import igzip

        def compress(path: Path) -> None:
            opened = igzip.open(path, "wb") if suffix == "gz" else pyarrow.output_stream(path, compression="zstd")
            with self.text(megabytes).open("rb") as plain, opened as file:
                shutil.copyfileobj(plain, file, 1 << 24)

        return self._made(f"text-{megabytes}.jsonl.{suffix}", compress)

    def parquet(self, megabytes: float) -> Path:
        import pyarrow.parquet

        def convert(path: Path) -> None:
            texts = self._texts(megabytes)
            with pyarrow.parquet.ParquetWriter(path, pyarrow.schema({"text": pyarrow.string()})) as writer:
                while group := list(islice(texts, 10_000)):
                    writer.write_table(pyarrow.table({"text": group}))

        return self._made(f"text-{megabytes}.parquet", convert)

    def conversations(self, megabytes: float) -> Path:
        def four_turns(text: str) -> bytes:
            cuts = [len(text) * tenths // 10 for tenths in (0, 1, 5, 6, 10)]
            turns = [{"role": ("user", "assistant")[n % 2], "content": text[cuts[n] : cuts[n + 1]]} for n in range(4)]
            return json.dumps({"messages": turns}, ensure_ascii=False).encode() + b"\n"

        return self._written(f"chat-{megabytes}.jsonl", map(four_turns, self._texts(megabytes)))

    def parallel(self, megabytes: float) -> tuple[Path, Path]:
        """Lines of 5 to 40 words, each paired with the line of as many words that follows it."""

        def side(offset: int) -> Iterator[bytes]:
            for text in self._texts(megabytes):
                words, start, count = text.split(), 0, 0
                while start + 2 * (count := 5 + (count * 7 + len(words)) % 36) <= len(words):
                    yield " ".join(words[start + offset * count : start + (offset + 1) * count]).encode() + b"\n"
                    start += 2 * count

        return self._written(f"pairs-{megabytes}.src", side(0)), self._written(f"pairs-{megabytes}.tgt", side(1))

    def regrouped(self, megabytes: float, documents: int) -> Path:
        """Book-length documents, each joined from this many."""
        texts = self._texts(megabytes)
        books = iter(lambda: "\n\n".join(islice(texts, documents)), "")
        return self._written(f"books-{megabytes}.jsonl", map(_record, books))

    def one_line_documents(self, megabytes: float) -> Path:
        lines = (line for text in self._texts(megabytes) for line in text.splitlines() if line.strip())
        return self._written(f"lines-{megabytes}.jsonl", map(_record, lines))

    def source_code(self, megabytes: float) -> Path:
        """The Python files of the installed packages, as far as they reach."""

        def records() -> Iterator[bytes]:
            left = self.text(megabytes).stat().st_size
            for path in sorted(Path(sysconfig.get_path("purelib")).rglob("*.py")):
                if left > 0:
                    yield (record := _record(path.read_text("utf-8", "ignore")))
                    left -= len(record)

        return self._written(f"code-{megabytes}.jsonl", records())

    def table(self, megabytes: float) -> Path:
        def convert(path: Path) -> None:
            with path.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([text] for text in chain(["text"], self._texts(megabytes)))

        return self._made(f"text-{megabytes}.csv", convert)

    def small_files(self, megabytes: float) -> Path:
        def scatter(folder: Path) -> None:
            folder.mkdir(exist_ok=True)
            for number, text in enumerate(self._texts(megabytes)):
                (folder / f"{number}.txt").write_text(text, "utf-8")

        return self._made(f"files-{megabytes}", scatter)

    def sentencepiece_model(self) -> Path:
        import sentencepiece

        def train(path: Path) -> None:
            with path.open("wb") as model:
                sentencepiece.SentencePieceTrainer.train(
                    input=list(map(str, self.parallel(50))),
                    model_writer=model,
                    model_type="bpe",
                    vocab_size=32_000,
                    hard_vocab_limit=False,
                    character_coverage=0.999,
                    pad_id=3,
                    minloglevel=2,
                )

        return self._made("bpe.model", train)
