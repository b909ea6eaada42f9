"""Sums the JUnit reports of scripts/test.sh. Usage: tally.py FOLDER STAGE=EXIT_STATUS..."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

# What a cmocka test prints between its start and its verdict is a skip's reason.
CMOCKA_TEST = re.compile(r"\[ RUN +\] ([^\n]+)\n(.*?)\[ +(OK|FAILED|SKIPPED) +\] \1$", re.S | re.M)
CMOCKA_VERDICTS = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}


class Result(NamedTuple):
    verdict: str
    name: str
    reason: str = ""


def results_of_case(case: ElementTree.Element) -> list[Result]:
    """A pytest case is one test. A CTest case is a program, which may hold many."""
    group, name = case.get("classname", ""), case.get("name", "")
    name = name if group in ("", name) else f"{group}.{name}"
    results = [
        Result(CMOCKA_VERDICTS[verdict], f"{name}.{test}", " ".join(output.split()))
        for test, output, verdict in CMOCKA_TEST.findall(case.findtext("system-out", ""))
    ]
    if (skip := case.find("skipped")) is not None:
        return [Result("skipped", name, skip.get("message", ""))]
    if case.find("failure") is None and case.find("error") is None:
        return results or [Result("passed", name)]
    if all(result.verdict != "failed" for result in results):
        results.append(Result("failed", name))
    return results


def results_of_stage(report: Path, status: str) -> Iterator[Result]:
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
    results = [result for case in cases for result in results_of_case(case)]
    yield from results
    if status != "0" and all(result.verdict != "failed" for result in results):
        yield Result("failed", f"the stage ended with status {status}")


def main(folder: str, *outcomes: str) -> int:
    counts: Counter[str] = Counter()
    skips: dict[str, list[str]] = {}
    for stage, status in (outcome.split("=") for outcome in outcomes):
        for verdict, name, reason in results_of_stage(Path(folder, f"{stage}.xml"), status):
            counts[verdict] += 1
            if verdict == "failed":
                print(f"FAILED in {stage}: {name}")
            elif verdict == "skipped":
                skips.setdefault(reason or "no reason given", []).append(name)
    for reason, names in skips.items():
        print(f"SKIPPED {len(names)}, such as {names[0]}: {reason}")
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
