import json
import urllib.request
from html.parser import HTMLParser

from markdown_it import MarkdownIt
from msgspec.structs import replace

from tests.helpers.builds import read_json, sample_texts, write_jsonl
from tests.helpers.output_kinds import BERT
from tokenmill import Recipe
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.inspect.finished import FinishedBuild
from tokenmill.engine.inspect.report.content import Report
from tokenmill.engine.inspect.report.findings import document_lengths, findings
from tokenmill.engine.inspect.report.samples import sample_rows
from tokenmill.engine.inspect.report.summary import summary_lines
from tokenmill.engine.recipe.job import Folders
from tokenmill.engine.shaping import mix
from tokenmill.engine.storage.manifest import read_manifest

MARKUP = "</div><script>alert(1)</script>\n```\n<img src=x onerror=alert(1)> [link](javascript:alert(1)) {{ 7*7 }}"
NAME = "<img src=x>|[a](b)*c*`.jsonl"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def artifacts(url, out):
    query = {"artifacts": {"flow_run_id": {"any_": [read_json(out, "run.json")["flow_run"]]}}}
    request = urllib.request.Request(
        f"{url}/artifacts/filter", json.dumps(query).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request) as response:
        return {artifact["key"]: artifact["data"] for artifact in json.load(response)}


def test_markup_stays_text_in_the_page_and_the_artifacts(mill, tmp_path, out, prefect_url):
    source = write_jsonl(tmp_path / "corpus" / NAME, [MARKUP, "", "", ""])
    mill(source)
    page = Page((out / "report.html").read_text())
    assert not page.tags & {"script", "img", "a", "link"}
    assert not page.addresses

    published = artifacts(prefect_url, out)
    markdown = Page(MarkdownIt("commonmark").enable("table").render(published["tokenmill-report"]))
    assert not markdown.tags & {"script", "a", "em"}
    assert all(address.startswith("data:image/svg+xml") for address in markdown.addresses)
    for shown in (page, markdown):
        assert MARKUP in shown.text
        assert f"{source} lost 75% of its documents: 3 empty." in shown.text
    assert json.loads(published["tokenmill-ledger"])[-1]["documents"] == 1


def test_the_histogram_counts_each_written_document_once(mill, tmp_path, out, small_windows):
    texts = sample_texts(300)
    mill(write_jsonl(tmp_path / "a.jsonl", texts * 2), dedup=True, format="arrow", seq_len=100, test=0.1)
    lengths = [len(text.encode()) + 1 for text in texts]
    histogram = document_lengths(read_manifest(out))
    assert histogram.total() == 300
    assert histogram == {low: sum(low <= length < 2 * low for length in lengths) for low in histogram}


def test_findings_name_the_source_at_fault(mill, corpus, tmp_path, out):
    mill(corpus, tokenizer=BERT)
    assert findings(read_manifest(out)) == []
    runes = write_jsonl(tmp_path / "runes.jsonl", [f"ᚠᚢᚦ ᚨᚱᚲ {number} ᚷᚹᚺ ᚾᛁᛃ" for number in range(30)])
    mill([corpus, runes], tokenizer=BERT, weight=[5, 1], max_epochs=50)
    unknown, repeated = findings(read_manifest(out))[:2]
    assert "runes.jsonl are unknown" in unknown
    assert "runes.jsonl is repeated" in repeated


def test_a_reason_that_no_step_has_yet_is_reported(mill, corpus, out):
    mill(corpus)
    manifest = read_manifest(out)
    for documents in (manifest.documents, manifest.inputs[0].documents):
        documents.read, documents.dropped = 10_000, {"boilerplate": 9000}
    report, run = Report(manifest), read_json(out, "run.json")
    assert report.findings == [f"{corpus} lost 90% of its documents: 9,000 boilerplate."]
    assert ["dropped: boilerplate", 9000, 0] in report.ledger.rows
    assert "  dropped    9,000 boilerplate" in summary_lines(manifest, run, Folders(out, out, out))


def test_sample_rows_are_read_before_the_commit_and_from_kept_files(mill, tmp_path, out):
    source = write_jsonl(tmp_path / "a.jsonl", ["the only text"])
    for _ in range(2):
        mill(source, manifest_dir=tmp_path / "meta")
        assert "the only text" in Page((tmp_path / "meta/report.html").read_text()).text
        (tmp_path / "meta/report.html").unlink()


def test_a_lost_report_comes_back(mill, corpus, out):
    mill(corpus)
    (out / "report.html").unlink()
    mill(corpus)
    assert "From input to output" in (out / "report.html").read_text()


def test_thousands_of_sources_make_a_short_report_and_summary(mill, corpus, out):
    mill(corpus)
    manifest, count = read_manifest(out), 5000
    ledger = Ledger()
    for source in range(count):
        ledger.add(source, {"documents.read": source + 1, "mix.available": 10, "mix.taken": 5})
    recipe = Recipe(sources=[f"{n}.txt" for n in range(count)], weight=[1] * count, tokenizer="bytes", out=out)
    reports, parts = ledger.by_source(count), mix.describe(recipe, ledger)
    assert [each["documents"]["read"] for each in reports] == list(range(1, count + 1))
    assert parts[-1] == {"weight": 0.0002, "share": 0.0002, "epochs": 0.5}

    manifest.inputs = [replace(manifest.inputs[0], **part) for part in parts]
    run = read_json(out, "run.json") | {"notes": ["A note on one source."] * count}
    assert len("".join(summary_lines(manifest, run, Folders.of(recipe)))) < 2000
    assert Report(manifest).sources.title == "The first 200 of 5,000 sources"


def test_a_huge_row_is_no_sample(mill, out, tmp_path):
    mill(write_jsonl(tmp_path / "a.jsonl", ["short", "long " * 300_000]))
    assert [row.tokens for row in sample_rows(FinishedBuild.open(out))] == [6]
