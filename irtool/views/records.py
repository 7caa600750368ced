"""Formats diagnostics for programs: as JSON, and as GitHub's annotations."""

from typing import Any

from irtool.diagnostics import Diagnostic


def records(finding: Diagnostic) -> list[dict[str, Any]]:
    """Return a diagnostic, and the others that came with it. The first of the labels is the main place."""
    return [record(finding), *(each for other in finding.others for each in records(other))]


def record(finding: Diagnostic) -> dict[str, Any]:
    labels = []
    for (start, end), text in finding.labels if (source := finding.source) else ():
        assert source
        (line, column, _), (end_line, end_column, _) = source.locate(start), source.locate(end)
        place = {"line": line, "column": column, "end_line": end_line, "end_column": end_column}
        labels.append({"file": source.name, **place, "text": text})
    return {
        "severity": "warning" if finding.is_warning else "error",
        "code": finding.code,
        "message": finding.message,
        "labels": labels,
        "times": finding.times,
        "notes": finding.notes,
        "help": finding.help,
    }


def _escaped(text: object, special: str = "") -> str:
    return str(text).translate({ord(char): f"%{ord(char):02X}" for char in "%\r\n" + special})


def annotations(finding: Diagnostic) -> str:
    lines = []
    for each in records(finding):
        labels = each["labels"]
        fields = {"file": finding.source.name} if finding.source else {}
        if labels:
            fields = {"file": labels[0]["file"], "line": labels[0]["line"], "col": labels[0]["column"]}
        fields["title"] = f"irtool: {each['code']}"
        details = [f"line {label['line']}: {label['text']}" for label in labels if label["text"]]
        text = "\n".join(filter(None, [each["message"], *details, *each["notes"], each["help"]]))
        properties = ",".join(f"{key}={_escaped(value, ':,')}" for key, value in fields.items())
        lines.append(f"::{each['severity']} {properties}::{_escaped(text)}\n")
    return "".join(lines)
