"""Why a test does not pass without a finding."""

import fnmatch
import json
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Rule:
    cause: str
    tests: list[str]  # Patterns for the end of a test's id.
    findings: list[str] = field(default_factory=list)  # Those that are true. Without any, the tests are excluded.
    run: bool = True


RULES = {
    suite: [Rule(**it) for it in rules]
    for suite, rules in json.loads(Path(__file__).with_suffix(".json").read_text()).items()
}


def rules_for(suite: str, test: str) -> list[Rule]:
    return [it for it in RULES.get(suite, []) if any(fnmatch.fnmatchcase(test, f"*{name}") for name in it.tests)]
