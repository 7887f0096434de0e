"""report.html of a real job of each kind. The CTest tests scenario.NAME run the jobs, and these read their output."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

PICTURES = {
    "uneven-batches": "collectives",
    "collective-mismatch": "collectives|waits",
    "collective-stalled": "waits",
    "rank-stalled": "waits",
    "rank-died": "waits",
    "job-failed": None,
    "duplicate-device": "devices",
    "stray-context": "devices",
    "duplicate-shards": "shards",
    "replica-divergence": "replicas",
    "numerical-divergence": None,
    "stream-race": "unordered",
    "non-finite": "grid",
    "file-race": "unordered",
    "rendezvous-failed": "grid",
    "duplicate-rng": None,
    "straggler": "bars",
    "stream-mismatch": "streams",
    "repeated-epoch-order": "epochs",
}


def first_finding(folder):
    return next(iter(json.loads((folder / "result.json").read_text())["findings"]), {})


def bug_of_kind(build, kind):
    folders = sorted(path.parent for path in build.glob("scenario-results/*/*/bug/result.json"))
    found = [folder for folder in folders if first_finding(folder).get("kind") == kind]
    assert found, f"no scenario has given a {kind} finding; run `ctest -L scenario` first"
    return found[0]


@pytest.mark.parametrize("kind", PICTURES)
def test_explains_the_bug_on_the_first_screen(build, open_report, kind):
    folder = bug_of_kind(build, kind)
    finding, page = first_finding(folder), open_report(folder)
    article = page.locator(".finding").first
    expect(article.locator(".headline")).to_have_text(finding["message"].split("\n")[0])
    expect(article.locator(".help")).to_have_text(finding["help"])
    first = finding["locations"][0]
    expect(article.locator(".sides")).to_contain_text(f"{Path(first['file']).name}:{first['line']}")
    for part in [page.locator("h1"), article.locator(".sides .here").last, article.locator(".help")]:
        expect(part).to_be_in_viewport(ratio=1)
    if PICTURES[kind]:
        expect(article.locator("figure")).to_have_attribute("data-picture", re.compile(PICTURES[kind]))

    page.get_by_role("button", name="Whole job").click()
    whole = page.locator(".range").inner_text()
    for key in ["Escape", "ArrowDown", "+"]:
        page.get_by_role("application").press(key)
    expect(page.get_by_role("status")).to_contain_text("Began")
    expect(page.locator(".range")).not_to_have_text(whole)

    page.set_viewport_size({"width": 360, "height": 720})
    page.wait_for_function("() => document.documentElement.scrollWidth === document.documentElement.clientWidth")
    for parting in article.locator(".parting").all()[:1]:
        parting.evaluate("(element) => scrollBy(0, element.getBoundingClientRect().top - 100)")
        expect(parting).to_be_in_viewport(ratio=0.9)


def test_a_comparison_shows_each_layers_error_and_both_losses(build, open_report):
    scenario = bug_of_kind(build, "numerical-divergence").parent
    for variant, steps, is_over in [("bug", 17, True), ("fixed", 24, False)]:
        section = open_report(scenario / variant).locator("#comparison")
        expect(section.locator("tbody th")).to_have_text(["0", "2"])
        expect(section.locator("tbody td")).to_have_count(2 * steps)
        assert (section.locator("td.over, td.beyond").count() > 0) == is_over
        expect(section.locator(".losses polyline")).to_have_count(2)


def test_the_suites_page_leads_to_the_fixed_run(build, open_report):
    scenario = bug_of_kind(build, "uneven-batches").parent
    page = open_report(scenario.parent)
    expect(page.locator("h1")).to_contain_text("1 of 1 scenario held")
    fix = page.locator(".variant").last
    expect(fix.locator(".expectations")).to_contain_text("The loss falls")
    for link in fix.get_by_role("link").all():
        assert (scenario.parent / link.get_attribute("href")).is_file()

    page = open_report(scenario / "fixed")
    expect(page.locator("h1")).to_contain_text("Clean")
    expect(page.locator("#checks tbody code")).to_have_count(len(PICTURES))
