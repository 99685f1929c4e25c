"""Write small corpora for the examples into the working directory, from Python's standard library.

corpus.jsonl holds docstrings. train.src and train.tgt pair each signature with its docstring's first line.
"""

import ast
import json
import sysconfig
from pathlib import Path

documents, pairs = [], []
for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and (text := ast.get_docstring(node)):
            documents.append(json.dumps({"text": text}))
            if isinstance(node, ast.FunctionDef):
                pairs.append((f"{node.name}({ast.unparse(node.args)})", text.splitlines()[0]))

for name, lines in {
    "corpus.jsonl": documents,
    "train.src": [a for a, _ in pairs],
    "train.tgt": [b for _, b in pairs],
}.items():
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    print(f"{name}: {len(lines):,} lines")
