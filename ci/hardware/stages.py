"""The stages of ci/gpu. Each returns what it showed, or raises Failed or Skipped."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pack
from runner import Failed, Runner, Skipped, require

CONFORMANCE = pack.ROOT / "harness/vgpu/conformance"
sys.path.append(str(CONFORMANCE))
import fixtures  # noqa: E402

# These must run for real even on one GPU.
ON_ONE_GPU = ("stream-mismatch", "unequal-batches", "duplicate-shards")
DEVICE_CHECKS = {"duplicate-device", "stray-context"}

# The jobs of faults.py, each with the kind of its finding and the ranks to blame.
FAULTS: dict[str, tuple[str, list[int]]] = {
    "short-epoch": ("uneven-batches", [1]),
    "full-queue": ("uneven-batches", [1]),
    "other-shape": ("collective-mismatch", []),
    "other-reduction": ("collective-mismatch", []),
    "both-receive": ("collective-mismatch", []),
    "exception": ("rank-died", [1]),
    "sleeper": ("rank-stalled", [1]),
    "own-rate": ("replica-divergence", []),
    "one-seed": ("duplicate-shards", []),
    "nan-input": ("non-finite", [1]),
    "no-wait": ("stream-race", []),
}


def kind_of_gpus(runner: Runner) -> str:
    return "virtual" if runner.rehearsal else "real"


def recordings(runner: Runner) -> Path:
    """What is worth committing, unless it is a rehearsal's."""
    folder = runner.out / ("virtual-fixtures" if runner.rehearsal else "fixtures")
    folder.mkdir(exist_ok=True)
    return folder


def build(runner: Runner) -> str:
    packed = pack.ARCHIVE.exists()
    options = pack.unpack(runner.build / "dependencies") if packed else []
    options += [f"-DRANKSAN_PYTHON:FILEPATH={sys.executable}", "-DRANKSAN_TESTS=OFF"]
    try:
        runner.run("cmake", "-S", pack.ROOT, "-B", runner.build, "-G", "Ninja", *options)
    except Failed as failure:
        raise Failed(f"{failure}{'' if packed else '; if a library is missing, bring gpu-pack/'}") from None
    # One file that does not compile should leave the other stages what they can use.
    jobs = len(os.sched_getaffinity(0))
    runner.run("ninja", "-C", runner.build, f"-j{jobs}", "-k0", "all", "ranksan_conformance")
    return f"with -j{jobs} and the libraries of {'gpu-pack/' if packed else 'this machine'}"


def doctor(runner: Runner) -> str:
    printed = runner.run(runner.ranksan, "doctor", "--json")
    report = json.JSONDecoder().raw_decode(printed[printed.index("{") :])[0]
    (runner.out / "doctor.json").write_text(json.dumps(report, indent=1) + "\n")
    items = {item["name"]: item for item in report["items"]}
    require(runner.rehearsal or report["gpus"], f"it finds no GPU, though PyTorch does: {items['gpus']['detail']}")
    for name in ("nccl", "cupti"):
        require(items[name]["status"] == "ok", f"{name}: {items[name]['detail']}")
    shown = [item for name, item in items.items() if name in ("driver", "nccl") or item["status"] != "ok"]
    return "\n".join(f"{item['name']}: {item['detail']}" for item in shown)


def conformance(runner: Runner) -> str:
    record = (sys.executable, CONFORMANCE / "record.py", runner.build / "conformance/ranksan_conformance")
    on_virtual = ("--virtual", runner.build / "lib/ranksan/vgpu/libcuda.so.1")
    own, virtual = recordings(runner) / "conformance.json", runner.out / "conformance-virtual.json"
    runner.run(*record, own, *(on_virtual if runner.rehearsal else ()))
    found = json.loads(own.read_text())["gpus"]
    require(found == kind_of_gpus(runner), f"the programs found these GPUs: {found}")
    runner.run(*record, virtual, *on_virtual)
    return runner.run(sys.executable, CONFORMANCE / "compare.py", virtual, own).rpartition("\n")[2]


def scenarios(runner: Runner) -> str:
    manifests = (pack.ROOT / "scenarios").glob("*/scenario.toml")
    names = {path.parent.name for path in manifests if re.search(r"(?m)^gpus *= *[1-9]", path.read_text())}
    out, gpus = runner.out / "scenarios", kind_of_gpus(runner)
    runner.run(runner.ranksan, "test", "--out", out, "--gpus", gpus, *sorted(names | {*ON_ONE_GPU}), statuses=(0, 1, 3))
    result = json.loads((out / "result.json").read_text())
    passed, skipped, failed, saved = [], [], [], 0
    for scenario in result["scenarios"]:
        name = scenario["name"]
        runs = {variant: scenario[variant] for variant in ("bug", "fixed") if scenario[variant]}
        for variant, run in runs.items():
            # What did not hold is no standard for later checks. Its traces stay in the scenario's folder.
            if run["hardware"]["gpus"] == gpus and all(expectation["held"] for expectation in run["expectations"]):
                fixtures.save(out / run["folder"], recordings(runner) / f"{name}-{variant}{fixtures.SUFFIX}")
                saved += 1
        if scenario["skipped"] and name not in ON_ONE_GPU:
            skipped.append(f"skipped {name}: {scenario['skipped']}")
        elif scenario["passed"] and all(run["hardware"]["gpus"] == gpus for run in runs.values()):
            passed.append(name)
        else:
            failed.append(name)
    require(not failed, f"these did not pass on {gpus} GPUs: {', '.join(failed)}")
    require(result["verdict"] == "clean", f"the suite's verdict is {result['verdict']}")
    return "\n".join([f"passed on {gpus} GPUs: {', '.join(passed)}", *skipped, f"saved {saved} runs' traces"])


def virtual_gpus(runner: Runner) -> str:
    if runner.rehearsal:
        raise Skipped("there is no real GPU to hide")
    # One is a Python job, which counts GPUs through NVML, and one a C++ job.
    names, out = ("default-device", "barrier-context"), runner.out / "virtual-scenarios"
    runner.run(runner.ranksan, "test", "--out", out, "--gpus", "virtual", *names)
    ran = json.loads((out / "result.json").read_text())["scenarios"]
    met = {scenario[variant]["hardware"]["gpus"] for scenario in ran for variant in ("bug", "fixed")}
    require(met == {"virtual"}, f"they met these GPUs: {', '.join(sorted(met))}")
    return f"passed on virtual GPUs, beside the real one: {', '.join(names)}"


def watch(runner: Runner, job: str, *flags: str, ranks: int = 2) -> tuple[dict[str, Any], str]:
    """Runs one of jobs.py, which must come out clean. Returns its result.json and the job's own last word."""
    out = runner.out / "runs" / job
    options = ["--out", str(out), "--ranks", str(ranks), "--stall-timeout", "30", "--strict", *flags]
    options += ["--share-gpu"] * (ranks > 1) + ["--virtual-gpus", "1"] * runner.rehearsal
    printed = runner.run(
        runner.ranksan, "run", *options, "--", sys.executable, Path(__file__).with_name("jobs.py"), job
    )
    result = json.loads((out / "result.json").read_text())
    require(result["hardware"]["gpus"] == kind_of_gpus(runner), f"it ran on {result['hardware']['description']}")
    return result, re.findall(r"shown: (.*)", printed)[-1]


def faults(runner: Runner) -> str:
    def miss(name: str) -> str | None:
        out = runner.out / "faults" / name
        seconds = "5" if FAULTS[name][0] == "rank-stalled" else "30"
        options = ["--out", str(out), "--ranks", "2", "--share-gpu", "--stall-timeout", seconds]
        options += ["--virtual-gpus", "1"] * runner.rehearsal + ["--check-races"] * (FAULTS[name][0] == "stream-race")
        job = (sys.executable, Path(__file__).with_name("faults.py"), name)
        try:
            runner.run(runner.ranksan, "run", *options, "--", *job, statuses=(1,), log_to=runner.log.with_stem(name))
        except Failed as failure:
            return f"{name}: {failure}"
        result = json.loads((out / "result.json").read_text())
        found = [(finding["kind"], finding["ranks"]) for finding in result["findings"]]
        files = {Path(at["file"]).name for finding in result["findings"] for at in finding["locations"]}
        if found != [FAULTS[name]] or not files or not files <= {"faults.py", "jobs.py"}:
            return f"{name}: found {found} in {sorted(files)}"
        if result["hardware"]["gpus"] != kind_of_gpus(runner):
            return f"{name}: it ran on {result['hardware']['description']}"
        fixtures.save(out, recordings(runner) / f"{name}{fixtures.SUFFIX}")
        return None

    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 4)) as pool:
        misses = [text for text in pool.map(miss, FAULTS) if text]
    with open(runner.log, "a") as log:
        print(*misses, "Each job's output is in the log of its name.", sep="\n", file=log)
    require(not misses, "\n".join(misses))
    return f"each gave its one finding: {', '.join(FAULTS)}"


def not_checked(result: dict[str, Any]) -> set[str]:
    return {check["kind"] for check in result["coverage"] if not check["checked"]}


def share_gpu(runner: Runner) -> str:
    result, shown = watch(runner, "share")
    require(not_checked(result) >= DEVICE_CHECKS, "the device checks are not listed as not run")
    require("replica-divergence" not in not_checked(result), "the replicas were not compared")
    return shown


def races(runner: Runner) -> str:
    result, _ = watch(runner, "train", "--check-races")
    require("stream-race" not in not_checked(result), "races were not looked for")
    return f"{result['measures']['accesses_checked']} accesses of a sound job, and no race"


def compiled(runner: Runner) -> str:
    return watch(runner, "compiled")[1]


def trace_kernels(runner: Runner) -> str:
    result, _ = watch(runner, "train", "--trace-kernels")
    events = json.loads((runner.out / "runs/train/perfetto.json").read_text())["traceEvents"]
    names = {event["name"].lower() for event in events if event.get("cat") == "kernels"}
    require(any("nccl" in name for name in names), "the timeline has no NCCL kernel")
    require(any("copy" in name or "memcpy" in name for name in names), "the timeline has no copy")
    return f"{result['job']['kernels']} kernels and copies, with {len(names)} names"


def profiler(runner: Runner) -> str:
    return watch(runner, "profile")[1]


def harmless(runner: Runner) -> str:
    return watch(runner, "harmless", ranks=1)[1]


def run_ahead(runner: Runner) -> str:
    return watch(runner, "ahead")[1]


def graph_capture(runner: Runner) -> str:
    if runner.rehearsal:
        raise Skipped("virtual GPUs cannot capture a graph")
    return watch(runner, "capture", ranks=1)[1]


def cost(runner: Runner) -> str:
    options = (
        ["--rehearse", "--seconds", "0"] if runner.rehearsal else ["--seconds", f"{runner.seconds_left() - 20:.0f}"]
    )
    script, figures = pack.ROOT / "harness/probe/bench/gpu_cost.py", runner.out / "cost.json"
    return runner.run(sys.executable, script, runner.ranksan, "--json", figures, *options)


# With the most of the whole time that each may take, so that one which hangs leaves time for the rest.
ALL = [
    ("build", 0.55, build),
    ("doctor", 0.1, doctor),
    ("conformance", 0.2, conformance),
    ("scenarios", 0.35, scenarios),
    ("virtual-gpus", 0.1, virtual_gpus),
    ("share-gpu", 0.1, share_gpu),
    ("faults", 0.2, faults),
    ("races", 0.1, races),
    ("compile", 0.15, compiled),
    ("trace-kernels", 0.1, trace_kernels),
    ("profiler", 0.1, profiler),
    ("harmless", 0.1, harmless),
    ("run-ahead", 0.1, run_ahead),
    ("graph-capture", 0.1, graph_capture),
    ("cost", 0.4, cost),
]
