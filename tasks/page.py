"""report.html, and the same tables and plots as artifacts."""

from pathlib import Path
from typing import Any

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from tokenmill.engine.inspect.output import Output
from tokenmill.engine.inspect.report.content import describe
from tokenmill.engine.inspect.report.render import as_html, as_markdown
from tokenmill.engine.inspect.report.samples import sample_rows
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.storage.manifest import Manifest


def publish_page(context: Context, manifest: Manifest, run: dict[str, Any], home: Path) -> bytes:
    """Create the artifacts, and return the page. Sample rows are read from the manifest's files in `home`."""
    job = context.job
    samples = context.session.workers.run(
        "compute", sample_rows, Output(home, manifest, tuple(each.folder for each in job.tokenizers))
    )
    content = describe(manifest, run)
    for key, table in {"tokenmill-ledger": content.ledger, "tokenmill-sources": content.sources}.items():
        create_table_artifact([dict(zip(table.columns, row, strict=True)) for row in table.rows], key, table.title)
    create_markdown_artifact(as_markdown(content, samples), "tokenmill-report", "What the data set holds")
    return as_html(Path(job.folders.shown(job.folders.out)).name, content, samples, run).encode()
