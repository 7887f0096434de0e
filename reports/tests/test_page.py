"""report.html in a browser, on made-up results whose every figure is known."""

import json
import subprocess

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

UNFOLD_ALL = "document.querySelectorAll('details').forEach((details) => (details.open = true))"
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


def picture(page, kind):
    return page.locator(f"[data-kind={kind}] figure")


def test_each_kind_has_its_picture(example, out, open_report):
    example("all-kinds", "4")
    page = open_report(out)
    page.evaluate(UNFOLD_ALL)
    expect(picture(page, "uneven-batches").locator(".parting")).to_contain_text(
        ["#24 ≠ first disagreement", "all_reduce", "barrier"]
    )
    expect(picture(page, "collective-mismatch").locator(".arrow")).to_have_count(4)
    expect(picture(page, "collective-stalled").locator(".node")).to_contain_text(["ranks 0-3", "the network"])
    expect(picture(page, "rank-stalled").locator(".node.blamed")).to_contain_text("idle")
    expect(picture(page, "stray-context").locator(".faulty .user")).to_contain_text(["rank 0", "ranks 1-3"])
    expect(picture(page, "duplicate-device").locator(".faulty .user")).to_contain_text(["ranks 0-3"])
    expect(picture(page, "duplicate-shards").locator("tbody tr").first.locator("td")).to_have_text(
        ["–", "100%", "42%", "63%"]
    )
    expect(picture(page, "replica-divergence").locator(".parting")).to_contain_text("step 4")
    expect(picture(page, "stream-mismatch").locator(".crossing")).to_contain_text(["× 48", "× 12"])
    expect(picture(page, "repeated-epoch-order").locator(".faulty")).to_contain_text(["same as pass 1"])


def test_stacks_merge_across_ranks_and_library_frames_fold(example, out, open_report):
    example("rank-stalled", "4")
    stack = open_report(out).locator(".thread .stack").first
    expect(stack.get_by_text("train.py:11")).to_have_count(1)
    expect(stack.locator(".fork > .ranks")).to_have_text(["rank 3", "ranks 0-2"])
    hidden = stack.get_by_text("torch/_tensor.py:630").first
    expect(hidden).to_be_hidden()
    stack.get_by_text("2 frames in torch").first.press("Enter")
    expect(hidden).to_be_visible()


def test_timeline_shows_who_is_late(example, out, open_report):
    example("straggler", "4")
    page = open_report(out)
    expect(page.locator(".lateness")).to_contain_text("Rank 1 kept others waiting for 276 ms")
    page.get_by_role("button", name="Show the longest delay").click()
    expect(page.get_by_role("status")).to_contain_text("Late by20.0 ms")
    expect(page.get_by_role("status")).to_contain_text('of group "default"')
    expect(page.get_by_role("status")).to_contain_text("train.py:7 loss.backward()")


def test_timeline_by_keyboard(example, out, open_report):
    example("uneven-batches")
    page = open_report(out)
    canvas, selected, shown = page.get_by_role("application"), page.locator(".details p"), page.locator(".range")
    expect(page.locator(".lateness")).to_contain_text("On rank 1, barrier never completed: only 1 of 2 ranks issued it")
    expect(selected).to_have_text("rank 1 barrier")
    for key, label in [("ArrowLeft", "all_reduce float32[161] SUM"), ("ArrowUp", "wait for all_reduce")]:
        canvas.press(key)
        expect(selected).to_have_text(f"rank 1 {label}")
    for key, length in [("Enter", "3.00 ms"), ("+", "1.50 ms"), ("-", "3.00 ms"), ("0", "1.20 s")]:
        canvas.press(key)
        expect(shown).to_contain_text(length)


def test_timeline_by_pointer(example, out, open_report):
    example("clean")
    page = open_report(out)
    canvas, shown = page.get_by_role("application"), page.locator(".range")
    page.get_by_role("button", name="Whole job").click()
    expect(shown).to_have_text("204 ms from 0.000 s")
    middle_of_step_7 = canvas.bounding_box()["width"] * 6.5 / 12
    canvas.click(position={"x": middle_of_step_7, "y": 40})
    expect(page.locator(".details p")).to_have_text("rank 0 step 7")

    page.keyboard.down("Control")
    page.mouse.wheel(0, -50)
    page.keyboard.up("Control")
    expect(shown).to_contain_text("124 ms")
    page.mouse.down()
    page.mouse.move(1270, canvas.bounding_box()["y"] + 40)
    page.mouse.up()
    expect(shown).to_have_text("124 ms from 0.000 s")


def test_timeline_has_the_kernels_of_a_traced_run(build, out, open_report):
    program = build / "share/ranksan/scenarios/stream-mismatch/train"
    options = ["--out", out, "--ranks", "2", "--virtual-gpus", "2", "--trace-kernels"]
    subprocess.run([build / "bin/ranksan", "run", *options, "--", program, "--variant", "fixed"], check=True)
    page = open_report(out)
    expect(page.locator(".lane-label", has_text="kernels")).to_have_count(2)
    for _ in range(30):
        page.get_by_role("application").press("ArrowDown")
    expect(page.get_by_role("status")).to_contain_text("of cuda:1")


def test_a_suite_says_what_each_variant_ran_on(example, out, open_report):
    hardware = [
        "1 shared real GPU (Made-up GPU)",
        "bug: 1 real GPU (Made-up GPU); fixed: 2 virtual GPUs",
        "bug: 1 real GPU (Made-up GPU)",
    ]
    printed = example("one-gpu-suite").stdout.decode()
    assert hardware[0] in printed and hardware[1] in printed and "bug variant: 1 real GPU" in printed
    assert [it["gpus"] for it in json.loads((out / "result.json").read_text())["scenarios"]] == [
        "real",
        "mixed",
        "real",
    ]
    page = open_report(out)
    expect(page.locator("tbody td:nth-child(4)")).to_have_text([hardware[2], *hardware[:2]])
    expect(page.locator("main")).to_contain_text("Virtual GPUs stood in for 1 scenario: too few.")
    expect(page.locator("#scenario-0 .variant").last).to_contain_text("Did not run.")


def test_a_clean_run_says_what_was_not_checked(example, out, open_report):
    example("clean")
    page = open_report(out)
    expect(page.locator(".statement")).to_contain_text("11 of 12")
    expect(page.get_by_role("row").filter(has_text="could not check")).to_contain_text("no samples were recorded")


def test_an_inconclusive_run_says_why(example, out, open_report):
    example("inconclusive")
    page = open_report(out)
    expect(page.locator("h1")).to_contain_text("Inconclusive")
    expect(page.get_by_text("the probe never loaded").first).to_be_in_viewport()


def test_suite_puts_failures_first_and_bug_beside_fix(example, out, open_report):
    example("suite")
    page = open_report(out)
    expect(page.locator(".scenario h2")).to_contain_text(["undone", "large", "mended"])
    bug, fix = page.locator(".scenario").first.locator(".variant").all()
    assert bug.bounding_box()["y"] == fix.bounding_box()["y"]
    expect(fix.locator(".broken")).to_contain_text("2 of 4 parameters differ")
    expect(fix).to_contain_text("2 virtual GPUs")
    expect(fix.get_by_role("link", name="Full report")).to_have_attribute("href", "./undone/fixed/report.html")
    expect(page.get_by_role("link", name="example.org/issues/1")).to_have_count(2)


@pytest.mark.parametrize(("arguments", "rows"), [(("all-kinds", "4096"), 3), (("long", "3000"), 8)])
def test_a_large_job_has_a_small_page(example, out, open_report, arguments, rows):
    example(*arguments)
    assert (out / "report.html").stat().st_size < 5_000_000
    page = open_report(out)
    expect(page.locator(".row")).to_have_count(rows)
    assert page.locator("main *").count() < 10_000


@pytest.mark.parametrize("name", ["text", "suite"])
def test_job_text_stays_text(example, out, open_report, awkward_text, name):
    example(name, awkward_text)
    page = open_report(out, width=360)
    page.evaluate(UNFOLD_ALL)
    expect(page.locator(".headline").first).to_contain_text(
        "</script></pre></title><img src=x id=injected>]]><!-- &amp;"
    )
    expect(page.locator("img")).to_have_count(0)
    assert page.locator("a").evaluate_all("(links) => links.every((link) => link.protocol === 'file:')")
    assert page.evaluate(OVERFLOW) == 0


def test_a_source_that_is_no_web_address_is_no_link(example, out, open_report):
    example("suite", "javascript:void(0)")
    expect(open_report(out).locator("a[href^=javascript]")).to_have_count(0)


def test_a_pytest_session_links_each_test_and_shows_its_name_as_text(example, out, open_report, awkward_text):
    example("tests", awkward_text)
    page = open_report(out)
    expect(page.locator("tbody tr")).to_contain_text(["</script></pre></title><img src=x id=injected>", "test_sound"])
    expect(page.locator("#injected")).to_have_count(0)
    links = page.locator("tbody a").evaluate_all("(links) => links.map((link) => link.href)")
    assert links == [(out / "tests" / it / "report.html").as_uri() for it in ("failed", "passed")]


def test_without_scripts_the_text_report_shows(example, out, open_report, awkward_text):
    example("text", awkward_text)
    page = open_report(out, java_script_enabled=False)
    assert page.locator("#plain").inner_text().startswith("error[uneven-batches]: </script></pre>")


@pytest.mark.parametrize(
    ("name", "theme", "width"),
    [("all-kinds", "light", 1280), ("all-kinds", "dark", 360), ("suite", "dark", 1280), ("tests", "light", 1280)],
)
def test_is_accessible_and_fits_the_screen(example, out, open_report, name, theme, width):
    example(name, *([] if name == "suite" else ["4"]))
    page = open_report(out, width=width, color_scheme=theme)
    page.evaluate(UNFOLD_ALL)
    expect(page.locator("html")).to_have_attribute("data-theme", theme)
    audit = Axe().run(page, options={"runOnly": ["wcag2a", "wcag2aa"], "resultTypes": ["violations"]})
    assert audit.violations_count == 0, audit.generate_report()
    assert page.evaluate(OVERFLOW) == 0


def test_the_theme_button_repaints_the_timeline(example, out, open_report):
    example("clean")
    page = open_report(out, color_scheme="light")
    pixels = "document.querySelector('.tracks').toDataURL()"
    light = page.evaluate(pixels)
    page.get_by_role("button", name="Dark theme").press("Enter")
    assert page.evaluate(pixels) != light
