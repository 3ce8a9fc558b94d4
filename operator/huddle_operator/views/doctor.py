"""The findings of `huddle doctor`, as text."""

from collections import Counter

from huddle_operator.raw import Json
from huddle_operator.views.terminal import Terminal
from huddle_operator.words import counted

_STYLES = {"ok": "green", "warning": "yellow", "problem": "red", "unchecked": "dim"}
_INDENT = " " * 11


def show_findings(out: Terminal, result: Json) -> None:
    findings = result["findings"]
    for each in findings:
        status = each["status"]
        out.line(
            (status.ljust(len(_INDENT)), _STYLES[status]), (each["check"], "bold"), ": ", each["message"]
        )
        if each["remedy"]:
            out.sentence(f"To mend: {each['remedy']}", _INDENT)
    count = Counter(each["status"] for each in findings)
    unchecked = f" {counted(count['unchecked'], 'check')} could not be made." if count["unchecked"] else ""
    out.line()
    out.line(
        f"Found {counted(count['problem'], 'problem')} and {counted(count['warning'], 'warning')}.{unchecked}"
    )
