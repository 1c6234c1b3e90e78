"""The pages in Chromium, driven as a person would drive them."""

import shutil
import subprocess

import pytest
import sample_logs
from ui_support import BINARY, LOGS, ui

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.browser
PAGES = ["", "/stages/0/0", "/fixes", "/memory", "/queries", "/queries/0", "/settings"]
MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(1)</script>"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def tab(browser):
    """A page that fails its test on a script error, a policy violation or a request to another host."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    tab, faults = context.new_page(), []
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on("pageerror", faults.append)
    tab.on("request", lambda to: to.url.startswith(("http://127.0.0.1:", "file:")) or faults.append(to.url))
    yield tab
    context.close()
    assert not faults


def move_to_end(tab, slider):
    tab.get_by_role("slider", name=slider).press("End")


@pytest.mark.shared
def test_from_the_list_to_the_skewed_stage_and_a_what_if(tab):
    with ui(LOGS / "scenarios") as url:
        tab.goto(url)
        tab.get_by_role("link", name="skewed_join").click()
        expect(tab.get_by_label("Verdict")).to_contain_text("Skew Stage 2")
        tab.get_by_role("link", name="See the evidence").press("Enter")
        marked = tab.get_by_label("Summary Metrics").locator("mark")
        expect(marked).to_have_text(["◆ 0 B", "◆ 56.0 MiB", "◆ 2.0 MiB", "◆ 26.6 MiB"])
        expect(tab.locator("svg.chart").nth(1)).to_contain_text("memory share, 63.6 MiB")

        prediction = tab.locator(".prediction")
        expect(prediction).to_contain_text("As it ran: 56.0 MiB")
        move_to_end(tab, "Shuffle partitions")
        expect(prediction).to_contain_text("spark.sql.shuffle.partitions=1024")
        expect(prediction).to_contain_text("MiB of spill predicted")
        move_to_end(tab, "Memory per executor")
        expect(prediction).to_contain_text("No spill predicted")
        tab.reload()
        expect(prediction).to_contain_text("No spill predicted")
        prediction.get_by_role("button", name="Copy").click()
        assert "--conf spark.executor.memory=4g" in tab.evaluate("navigator.clipboard.readText()")
        tab.get_by_role("button", name="Back to the run's settings").click()
        expect(prediction).to_contain_text("As it ran")

        tab.get_by_role("link", name="query plan").click()
        expect(tab.locator(".operator.spilling")).to_have_count(1)
        expect(tab.locator(".operator.spilling")).to_contain_text("Sort▼ spilled 56.0 MiB")


def test_runs_are_ranked_and_compared(tab, tmp_path):
    sample_logs.write(tmp_path / "app-1", app_id="app-1", sizes=[4] * 16)
    sample_logs.write(tmp_path / "app-2", app_id="app-2")
    with ui(tmp_path) as url:
        tab.goto(url)
        expect(tab.locator("tbody .badge")).to_have_text(["▲ Skew", "✓ Healthy"])
        tab.get_by_label("before: app-2").check()
        tab.get_by_label("after: app-1").check()
        tab.get_by_role("button", name="Compare").click()
        expect(tab.get_by_label("Verdict")).to_contain_text("Fixed")
        expect(tab.get_by_label("Stages")).to_contain_text("56.0 MiB → 0 B")


def test_the_task_table_pages_and_sorts(tab, tmp_path):
    with ui(sample_logs.write(tmp_path / "app-1", sizes=[2] * 59 + [30])) as url:
        tab.goto(f"{url}/app/app-1/stages/0/0")
        indices = tab.get_by_role("region", name="Tasks").locator("tbody th")
        expect(indices.first).to_have_text("59")
        tab.get_by_role("link", name="Index").click()
        tab.get_by_role("link", name="Last").click()
        expect(indices).to_have_text([str(index) for index in range(50, 60)])


def test_text_from_a_log_stays_text_and_fits_a_phone(tab, tmp_path):
    log = sample_logs.write(
        tmp_path / "app-1", app_id="a/b?c", text=MARKUP, host=MARKUP, properties={"spark.x": MARKUP}
    )
    tab.set_viewport_size({"width": 360, "height": 700})
    with ui(log) as url:
        for address in [url, *(f"{url}/app/a%2Fb%3Fc{path}" for path in PAGES)]:
            tab.goto(address)
            expect(tab.locator("body")).to_contain_text("<img src=x")
            assert tab.locator("img, body script").count() == 0, address
            assert tab.evaluate("document.documentElement.scrollWidth") == 360, address


def test_light_and_dark(tab, tmp_path):
    with ui(sample_logs.write(tmp_path / "app-1")) as url:
        tab.goto(url)
        for scheme, colour in [("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 23, 28)")]:
            tab.emulate_media(color_scheme=scheme)
            expect(tab.locator("body")).to_have_css("background-color", colour)


def test_the_page_of_a_running_application_keeps_itself_current(tab, tmp_path):
    events, log = list(sample_logs.events()), tmp_path / "app-1.inprogress"
    log.write_text(sample_logs.lines(events[:14]))
    with ui(log) as url:
        tab.goto(f"{url}/app/app-1")
        expect(tab.get_by_label("Verdict")).to_contain_text("No spill in 3 tasks so far")
        log.write_text(sample_logs.lines(events))
        expect(tab.get_by_label("Verdict")).to_contain_text("Skew", timeout=20_000)


def test_the_report_is_one_file_whose_links_and_sliders_work(tab, tmp_path):
    logs = [sample_logs.write(tmp_path / name, app_id=name, text=MARKUP) for name in ["app-1", "app-2"]]
    report = tmp_path / "report.html"
    report.write_bytes(subprocess.check_output([BINARY, "doctor", *logs, "--format", "html"]))
    tab.goto(report.as_uri())
    assert tab.locator("img, link, [src]").count() == 0
    ids = tab.eval_on_selector_all("[id]", "all => all.map(each => each.id)")
    targets = tab.eval_on_selector_all("a[href]", "all => all.map(each => each.getAttribute('href'))")
    assert len(ids) == len(set(ids)) and len(targets) > 10
    assert set(targets) <= {f"#{name}" for name in ids}
    expect(tab.locator("mark").first).to_have_css("font-weight", "700")
    expect(tab.locator(".operator.spilling")).to_have_count(2)
    tab.get_by_role("slider", name="Memory per executor").first.press("End")
    expect(tab.locator(".prediction").first).to_contain_text("No spill predicted")
