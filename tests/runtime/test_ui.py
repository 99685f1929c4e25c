"""A newcomer's first hour with `tokenmill ui`, in a real browser."""

import os
import shutil
import signal

import httpx
import pytest

from tests.helpers.builds import data_files, read_json, sample_texts, stage_counts, wait_until, write_jsonl
from tests.helpers.processes import api_of, stored_shards
from tokenmill import Recipe
from tokenmill.runtime.prefect.forms import FORMS


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium, which .ci/install-chromium installs")
    from playwright.sync_api import sync_playwright

    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=offline)
        page = browser.new_page(viewport={"width": 1200, "height": 760})
        page.set_default_timeout(60_000)
        yield page
        browser.close()


def choose(page, label, value):
    page.get_by_role("button", name=f"Select {label}").click()
    page.get_by_role("option", name=value, exact=True).click()


def from_menu(page, action):
    page.reload()
    page.get_by_role("main").get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name=action).click()
    page.get_by_role("alertdialog").or_(page.get_by_role("dialog")).get_by_role("button", name=action).last.click()


def test_a_build_is_started_cancelled_retried_and_read_in_the_browser(machine, page):
    write_jsonl(machine.folder / "a.jsonl", sample_texts(700))
    machine.run("build", "a.jsonl", "--tokenizer", "bytes", "--out", "local", "--on-bad-record", "skip")
    out, requested = machine.folder / "out", set()
    page.on("request", lambda request: requested.add(httpx.URL(request.url).host))
    with machine.start("ui", "--port", 0) as ui:
        try:
            api = api_of(ui)
            site = api.url.removesuffix("/api") + "/v2"
            assert httpx.post(f"{api.url}/flow_runs/count").status_code == 401
            page.goto(f"{site}/deployments")
            page.locator("input[type=password]").fill(api.password)
            page.keyboard.press("Enter")
            for form in FORMS:
                page.get_by_role("link", name=form.name).wait_for()

            page.get_by_role("link", name="any-recipe").click()
            page.wait_for_url("**/deployment/*")
            page.get_by_role("button", name="Run", exact=True).click()
            page.get_by_text("Custom run").click()
            page.get_by_text(Recipe.model_fields["out"].description.splitlines()[0]).wait_for()
            page.get_by_role("button", name="Add item").first.click()
            page.get_by_role("tabpanel", name="Form").get_by_role("textbox").first.fill("a.jsonl")
            page.get_by_role("textbox", name="Tokenizer (Optional)", exact=True).fill("bytes")
            page.get_by_role("textbox", name="Out", exact=True).fill("out")
            page.get_by_role("textbox", name="Shard size").fill("1kB")
            choose(page, "On bad record", "skip")
            page.get_by_role("button", name="Submit").click()
            deployed = {"deployment_id": {"is_null_": False}}
            run = wait_until(lambda: api.post("/flow_runs/filter", flow_runs=deployed))[0]["id"]
            page.goto(f"{site}/runs/flow-run/{run}")

            # Stopped workers keep the run going for as long as the browser needs.
            wait_until(lambda: stored_shards(out) >= 5)
            for worker in machine.workers():
                worker.suspend()
            wait_until(lambda: "COMPLETED" in api.task_states(run))
            page.reload()
            page.get_by_role("tab", name="Task Runs").click()
            page.get_by_role("link", name="tokenize").first.wait_for()
            from_menu(page, "Cancel")
            api.wait_for(run, "CANCELLED")
            wait_until(lambda: not machine.workers() and "RUNNING" not in api.task_states(run))
            assert not (out / "manifest.json").exists()

            from_menu(page, "Retry")
            wait_until(lambda: api.run(run)["state_type"] != "CANCELLED")
            api.wait_for(run, "COMPLETED")
            assert stage_counts(out, "tokenize")[1] >= 5
            assert data_files(out) == data_files(machine.folder / "local")
            assert read_json(out, "manifest.json") == read_json(machine.folder, "local", "manifest.json")

            page.goto(f"{site}/runs/flow-run/{read_json(machine.folder, 'local', 'run.json')['flow_run']}")
            page.get_by_role("tab", name="Artifacts").click()
            page.get_by_text("tokenmill-stages").first.click()
            page.get_by_text("by stage").first.wait_for()
        finally:
            os.killpg(ui.pid, signal.SIGINT)
            _, errors = ui.communicate()
    assert ui.returncode == 0, errors
    assert requested <= {"127.0.0.1", ""}
    machine.wait_until_quiet()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_ui_stops_its_builds(machine, number):
    write_jsonl(machine.folder / "a.jsonl", sample_texts(5000))
    with machine.start("ui", "--port", 0) as ui:
        recipe = {"sources": ["a.jsonl"], "tokenizer": "bytes", "out": "out", "shard_size": "1kB"}
        api_of(ui).start("any-recipe", recipe=recipe)
        wait_until(lambda: stored_shards(machine.folder / "out") >= 5)
        ui.send_signal(number)
        ui.communicate()
    machine.wait_until_quiet()
    assert set(machine.states("flow_run")) <= {"CANCELLED", "CRASHED"}
    assert set(machine.states("task_run")) <= {"COMPLETED", "FAILED", "CRASHED", "CANCELLED"}


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.name)
def test_a_form_with_only_its_required_fields_filled_in_is_a_recipe(form):
    schema = form.schema()["properties"]["recipe"]
    assert all(field["description"] for field in schema["properties"].values())
    values = {name: field["default"] for name, field in schema["properties"].items() if "default" in field}
    typed = {"sources": ["a"], "out": "out", "tokenizer": "bytes", "target": "b"}
    recipe = Recipe(**values | {name: typed[name] for name in {*schema["required"], "tokenizer"} & typed.keys()})
    assert recipe.format == form.values.get("format", "megatron")


def test_a_schedule_from_the_dialog_gets_its_preset_and_keeps_its_folder_through_a_restart(machine, page):
    os.utime(machine.folder / "a.jsonl", (0, 0))  # A schedule leaves fresh files for its next run.
    with machine.serving("ui") as api:
        page.goto(api.url.removesuffix("/api") + "/v2/deployments")
        page.locator("input[type=password]").fill(api.password)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="nlp-dataset").click()
        page.get_by_role("button", name="Schedule", exact=True).click()
        page.get_by_role("button", name="Add item").first.click()
        page.get_by_role("dialog").get_by_role("group").get_by_role("textbox").first.fill("a.jsonl")
        page.get_by_role("textbox", name="Tokenizer", exact=True).fill("bytes")
        page.get_by_role("textbox", name="Out", exact=True).fill("out")
        page.get_by_role("button", name="Save").click()
        (added,) = wait_until(lambda: api.deployment("nlp-dataset")["schedules"])

    write_jsonl(machine.folder / "elsewhere/a.jsonl", ["Another text."])
    with machine.serving("ui", inside="elsewhere", PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS="3") as api:
        (kept,) = api.deployment("nlp-dataset")["schedules"]
        assert kept["active"] and kept["schedule"] == added["schedule"]
        assert kept["parameters"]["recipe"] == added["parameters"]["recipe"]
        path = f"/deployments/{kept['deployment_id']}/schedules/{kept['id']}"
        sooner = {"schedule": {"interval": 10}, "parameters": kept["parameters"]}
        wait_until(lambda: api.http.patch(path, json=sooner).is_success)
        by_hand = {"sources": ["a.jsonl"], "tokenizer": "bytes", "out": "rows", "seq_len": 4, "test": 0}
        api.wait_for(api.start("nlp-dataset", recipe=by_hand), "COMPLETED")
        wait_until(lambda: (machine.folder / "out/run.json").exists())

    build = ("build", "a.jsonl", "--tokenizer", "bytes", "--format", "arrow", "--pack", "concat")
    machine.run(*build, "--seq-len", 1024, "--test", 0.1, "--out", "expected")
    assert data_files(machine.folder / "out") == data_files(machine.folder / "expected")
    machine.run(*build, "--seq-len", 4, "--out", "expected", inside="elsewhere")
    assert data_files(machine.folder / "elsewhere/rows") == data_files(machine.folder / "elsewhere/expected")
    assert not (machine.folder / "elsewhere/out").exists()


def test_a_form_that_no_ui_runs_is_cancelled_and_its_retry_keeps_its_folder(machine):
    (machine.folder / "r.toml").write_text('sources = ["a.jsonl"]\ntokenizer = "bytes"\nout = "nightly"')
    with machine.serving("ui"):
        pass
    with machine.serving("serve", "r.toml", "--cron", "0 0 29 2 *") as api:
        run = api.start("any-recipe", recipe={"sources": ["a.jsonl"], "tokenizer": "bytes", "out": "out"})
        api.wait_for(run, "CANCELLED")
        assert "tokenmill ui" in api.run(run)["state"]["message"]
    write_jsonl(machine.folder / "elsewhere/a.jsonl", ["Another text."])
    with machine.serving("ui", inside="elsewhere") as api:
        api.post(f"/flow_runs/{run}/set_state", state={"type": "SCHEDULED", "name": "AwaitingRetry"}, force=True)
        api.wait_for(run, "COMPLETED")
    assert read_json(machine.folder, "out", "manifest.json")["documents"]["read"] == 300
    assert not (machine.folder / "elsewhere/out").exists()
