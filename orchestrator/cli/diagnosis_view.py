"""What `doctor` found, as a table."""

import itertools

from rich.console import Console

from orchestrator.api.doctor import FAILED, OK, WARNING, Diagnosis
from orchestrator.cli.printable import printable
from orchestrator.cli.tables import Cell, print_table
from orchestrator.wording import count

_RESULTS = {OK: "green", WARNING: "yellow", FAILED: "red"}
_DEVICES_IN_FULL = 5


def show_diagnosis(console: Console, diagnosis: Diagnosis) -> None:
    rows: list[list[Cell]] = []
    groups = [(name, [*own]) for name, own in itertools.groupby(diagnosis.findings, lambda each: each.device)]
    for device, findings in groups:
        if len(groups) > _DEVICES_IN_FULL and (well := [each for each in findings if each.result == OK]):
            rows.append([device, count(len(well), "check"), (OK, "green"), ""])
            device = ""
            findings = [each for each in findings if each.result != OK]
        for index, each in enumerate(findings):
            rows.append(
                ["" if index else device, each.check, (each.result, _RESULTS[each.result]), printable(each.found)]
            )
            if each.fix:
                rows.append(["", "", "", (printable(f"Fix: {each.fix}"), "bold")])
    print_table(console, rows, ["Device", "Check", "Result", "Found"])
    console.print(f"\n{diagnosis.rows()[0]}.")
