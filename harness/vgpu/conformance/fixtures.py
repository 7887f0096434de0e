"""A fixture is a run's traces and what was found in them, in one archive. Later checks must find the same."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

SUFFIX = ".tar.gz"


def conclusions(result: dict[str, Any]) -> dict[str, Any]:
    """The part of a result.json that no rewording changes."""
    findings = [
        {
            "kind": finding["kind"],
            "ranks": finding["ranks"],
            "lines": sorted({at["line"] for at in finding["locations"]}),
        }
        for finding in result["findings"]
    ]
    return {"gpus": result["hardware"]["gpus"], "verdict": result["verdict"], "findings": findings}


def save(run: Path, archive: Path) -> None:
    """`run` is the --out folder of a run."""
    result = json.loads((run / "result.json").read_text())
    about = {"hardware": result["hardware"], "version": result["version"], "expected": conclusions(result)}
    traces = sorted(trace.name for trace in (run / "trace").glob("*.trace"))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fixture.json").write_text(json.dumps(about, indent=1) + "\n")
        # A trace is mostly holes, which Python's tarfile would fill.
        members = ["-C", folder, "fixture.json", "-C", str((run / "trace").absolute()), *traces]
        subprocess.run(["tar", "--sparse", "--owner=0", "--group=0", "-czf", archive.absolute(), *members], check=True)


def judge(archive: Path, ranksan: Path, scratch: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """What `ranksan` concludes from the fixture today, and what was concluded when it was recorded."""
    (scratch / "trace").mkdir(parents=True)
    subprocess.run(["tar", "-xzf", archive.absolute(), "-C", scratch / "trace"], check=True)
    report = subprocess.run([ranksan, "report", "--out", scratch / "out", scratch / "trace"], capture_output=True)
    if not (scratch / "out/result.json").exists():
        raise ValueError(f"{archive} cannot be judged: {report.stderr.decode(errors='replace')}")
    found = conclusions(json.loads((scratch / "out/result.json").read_text()))
    return found, json.loads((scratch / "trace/fixture.json").read_text())["expected"]
