"""Generated repositories whose commits run real two-rank jobs."""

import signal
from pathlib import Path

import pytest

# Sanity steps on rank 1 drain its data, and the job hangs.
HEALTHY = 'exec "$1" --variant bug --sanity-steps 0\n'
HANGS = 'exec "$1" --variant bug --sanity-steps $RANK\n'
HANGS_EVERY_OTHER_RUN = """steps=0
if [ $RANK = 1 ]; then echo >>"$2"; steps=$(( ($(wc -l <"$2") + 1) % 2 )); fi
exec "$1" --variant bug --sanity-steps $steps
"""
MARKUP = '<img src=x id="injected"> & $(more)'


def job(project, *more):
    return ["--ranks", "2", "--virtual-gpus", "2", "--", "sh", "job", project.train, *more]


def users_state(project):
    commands = ["status --porcelain --untracked-files=no", "diff HEAD", "bisect log", "reflog", "worktree list"]
    return [project.git(*command.split()) for command in commands]


def check_page(out, result):
    from playwright.sync_api import sync_playwright

    chromium = Path("/usr/bin/chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium if chromium.exists() else None, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page = browser.new_page(offline=True)
        page.set_default_timeout(120_000)
        page.goto((out / "report.html").as_uri())
        assert MARKUP in page.locator("h1").inner_text()
        assert page.locator("#injected").count() == 0
        assert page.locator("#search .track").count() == result["runs"]
        assert "scaler" in page.locator("#diff").inner_text()
        links = page.locator("#search a").evaluate_all("links => links.map((link) => link.getAttribute('href'))")
    assert {(out / link).parent for link in links} == {out / trial["folder"] for trial in result["trials"]}
    assert all((out / link).is_file() for link in links)


def test_a_steady_hang_is_found_on_a_merged_branch_beside_the_users_work(project):
    project.commit("Start", job=HEALTHY)
    project.git("branch", "side")
    good = project.commit("Good")
    project.commit("Beside")
    project.git("checkout", "--quiet", "side")
    project.commit("Before")
    culprit = project.commit(MARKUP, job=HANGS)
    project.git("checkout", "--quiet", "main")
    project.git("merge", "--quiet", "--no-edit", "side")
    project.git("bisect", "start")
    (project.folder / "job").write_text("uncommitted")
    before = users_state(project)

    printed = project.bisect("--good", good, "--bad", "HEAD", "--min-rate", "1", *job(project))
    result = project.result()
    assert (result["verdict"], result["culprit"]) == ("faulty", culprit)
    assert result["findings"][0]["kind"] == "uneven-batches"
    parting = result["diff"]["partings"][0]
    assert parting["ranks"] == [1]
    assert parting["good"]["action"].startswith("all_reduce") and parting["bad"]["action"].startswith("barrier")
    for shown in ["4 candidates left", "error[uneven-batches]", "world.barrier()", result["reproduce"]]:
        assert shown in printed
    assert users_state(project) == before
    check_page(project.out, result)
    assert "error[uneven-batches]" in project.run("sh", "-c", result["reproduce"], status=1)


def test_a_flaky_hang_is_found(project, tmp_path):
    good = project.commit("Good", job=HEALTHY)
    project.commit("Before")
    culprit = project.commit("Race", job=HANGS_EVERY_OTHER_RUN)
    project.commit("After")

    project.bisect("--good", good, "--bad", "HEAD", "--min-rate", "0.5", *job(project, tmp_path / "runs"))
    result = project.result()
    assert (result["culprit"], result["trials"][0]["outcome"]) == (culprit, "good")
    assert result["confidence"] >= 0.95
    assert "flaky" in result["notes"][0]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_search_resumes_and_skips_leave_a_range(project, tmp_path, stop):
    good = project.commit("Good", job=HEALTHY, make="true")
    suspects = [
        project.commit("Break the build", make="false"),
        project.commit("Crash", job="exit 1", make="true"),
        project.commit("Hang", job=HANGS),
    ]
    # The third trial's build, which follows those of the ends, sends the signal to its parent.
    builds = tmp_path / "builds"
    build = f"echo >>{builds}; if [ $(wc -l <{builds}) = 3 ]; then kill -{stop.value} $PPID; exit 1; fi; sh make"
    arguments = ["--good", good, "--bad", "HEAD", "--min-rate", "1", "--build", build, *job(project)]

    project.bisect(*arguments, status=3 if stop == signal.SIGTERM else -stop)
    if stop == signal.SIGTERM:
        assert (project.result()["ended"], project.result()["runs"]) == ("interrupted", 2)
    assert "resuming after 2 trials" in project.bisect(*arguments, status=3)
    result = project.result()
    assert (result["ended"], result["range"]) == ("range", suspects)
    assert [trial["outcome"] for trial in result["trials"]] == ["bad", "good", "skipped", "skipped"]
    assert len(builds.read_text()) == 5
    assert "culprit" not in result
    assert len(project.git("worktree", "list").splitlines()) == 1
