"""Writes results as JUnit's XML, which CI services show."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from irtool.golden.cases import Case
from irtool.views.reports import printable


class Entry(NamedTuple):
    """A case that failed has a `message` of one line, and `details`."""

    case: Case
    seconds: float
    message: str = ""
    details: str = ""


def junit_xml(entries: Sequence[Entry]) -> bytes:
    root = ElementTree.Element("testsuites")
    totals = {
        "tests": str(len(entries)),
        "failures": str(sum(bool(entry.message) for entry in entries)),
        "time": f"{sum(entry.seconds for entry in entries):.3f}",
    }
    suite = ElementTree.SubElement(root, "testsuite", totals, name="irtool golden", errors="0", skipped="0")
    for case, seconds, message, details in entries:
        names = {"classname": "irtool.golden", "name": printable(case.name), "file": printable(str(case.file))}
        element = ElementTree.SubElement(suite, "testcase", names, time=f"{seconds:.3f}")
        if message:
            failure = ElementTree.SubElement(element, "failure", message=printable(message))
            failure.text = "\n".join(map(printable, details.split("\n")))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
