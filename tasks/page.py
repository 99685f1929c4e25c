"""report.html, and the same tables and plots as artifacts."""

from typing import Any

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from tokenmill.engine.files import write_atomically
from tokenmill.engine.output.manifest import Manifest
from tokenmill.engine.output.previous import REPORT
from tokenmill.engine.report.content import describe
from tokenmill.engine.report.render import as_html, as_markdown
from tokenmill.engine.report.samples import sample_rows
from tokenmill.tasks.conductor import Conductor


def publish_page(conductor: Conductor, manifest: Manifest, run: dict[str, Any]) -> None:
    job = conductor.job
    samples = conductor.session.workers.run("compute", sample_rows, job)
    content = describe(manifest, run)
    page = as_html(job.folders.out.name, content, samples, run)
    write_atomically(job.folders.home / REPORT, page.encode())
    for key, table in {"tokenmill-ledger": content.ledger, "tokenmill-sources": content.sources}.items():
        create_table_artifact([dict(zip(table.columns, row, strict=True)) for row in table.rows], key, table.title)
    create_markdown_artifact(as_markdown(content, samples), "tokenmill-report", "What the data set holds")
