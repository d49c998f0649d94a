"""Browser tests of the HTML report."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from discrim.analysis.analyze import analyze
from discrim.cli.demo_data import load_demo_table
from discrim.report.page import render_notebook_html, write_report

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PRINTED_WIDTH = 688  # A4 minus the margins, in pixels.


@pytest.fixture(scope="module")
def browser():
    if (path := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 375, "height": 700}) as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def report_urls(iris_analysis, special_names_analysis, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("reports")
    for name, analysis in {"iris": iris_analysis, "special_names": special_names_analysis}.items():
        write_report(analysis, output_directory / f"{name}.html")
    return {path.stem: path.as_uri() for path in output_directory.glob("*.html")}


@pytest.mark.parametrize("name", ["iris", "special_names"])
def test_page_makes_no_requests_and_fits_mobile_and_print(page, report_urls, name):
    requests, messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(report_urls[name])
    assert (requests, messages) == ([report_urls[name]], [])
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.set_viewport_size({"width": PRINTED_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") == PRINTED_WIDTH


def test_names_are_escaped(page, report_urls):
    page.goto(report_urls["special_names"])
    assert page.locator("script, img").count() == 0
    assert "</title><script>1</script>" in page.title()
    legends = page.locator(".legend span").all_text_contents()
    assert {"<script>document.title='run'</script>", "$x_1$", "_a $ b", "漢字"} <= set(legends)
    assert {"$x_1$", r"$\frac{$", "漢字"} <= set(page.locator("svg text").all_text_contents())


def test_styles_do_not_affect_host_notebook(page, iris_analysis):
    host_html = "<h1>a</h1><p class='note'>b</p><table><tr><td>c</table><svg><text>d</text></svg>"
    get_styles_script = """() => [document.body, ...document.querySelectorAll('#host *')].map(element => {
        const style = getComputedStyle(element);
        return [...style].filter(key => !/height|block-size|origin/.test(key))
            .map(key => style.getPropertyValue(key));
    })"""
    page.set_content(f"<div id=host>{host_html}</div>")
    before = page.evaluate(get_styles_script)
    page.set_content(f"<div id=host>{host_html}</div>{render_notebook_html(iris_analysis)}")
    assert page.evaluate(get_styles_script) == before
    assert page.locator(".verdict strong").inner_text() == "Use the linear rule."
    assert page.locator(".verdict strong").evaluate("e => getComputedStyle(e).display") == "block"


def test_region_has_hole_for_enclosed_class(page):
    page.set_content(write_report(analyze(load_demo_table("ring"), "class")))
    contains_center_script = """svg => [...svg.querySelectorAll('path[fill-opacity="0.14"]')].map(path => {
        const frame = svg.querySelector('.frame').getBBox();
        return path.isPointInFill({x: frame.x + frame.width / 2, y: frame.y + frame.height / 2});
    })"""
    assert page.locator("#regions svg[role=img]").first.evaluate(contains_center_script) == [True, False]
