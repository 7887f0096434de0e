import os
import subprocess
from pathlib import Path

import pytest

DEBIAN_CHROMIUM = Path("/usr/bin/chromium")


@pytest.fixture(scope="session")
def build():
    return Path(os.environ["RANKSAN_BUILD"])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def example(build, out):
    """Reports a made-up result into `out`. The environment is only what the test gives."""

    def run(*arguments, env=None, check=True, **options):
        command = [build / "reports/tests/report_example", out, *arguments]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.run(command, env=env or {}, check=check, timeout=300, **options)

    return run


@pytest.fixture(scope="session")
def awkward_text():
    """Markup, commands of terminals and CI runners, and bytes that are not UTF-8."""
    return (
        b"</script></pre></title><img src=x id=injected>]]><!-- &amp; \"'` {data} %0A, \x1b[31m\x07\xff\xc2\x9b"
        b"\xe2\x80\xae\xef\xbf\xbf ##[error]\r\n\n::error::forged\n```\n# heading \xe2\x82"
    )


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=DEBIAN_CHROMIUM if DEBIAN_CHROMIUM.exists() else None,
            args=["--host-resolver-rules=MAP * ~NOTFOUND"],
        )


@pytest.fixture
def open_report(browser):
    """Opens a folder's report.html. The test fails if the page logs anything or asks for any other file."""
    contexts, complaints = [], []

    def open_page(folder, width=1280, **options):
        address = (folder / "report.html").as_uri()
        contexts.append(browser.new_context(viewport={"width": width, "height": 720}, offline=True, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda request: request.url == address or complaints.append(request.url))
        page.goto(address)
        if options.get("java_script_enabled", True):
            # What depends on the layout is drawn in the frames after loading.
            page.evaluate("async () => { for (let i = 0; i < 3; i++) await new Promise(requestAnimationFrame); }")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert complaints == []
