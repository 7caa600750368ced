"""Parses a file's cases from its header lines, which have no option that writes a file or runs code."""

import re
import shlex
import tokenize
from io import StringIO
from pathlib import Path
from typing import Final, NamedTuple, get_args

import click

from irtool import api
from irtool.diagnostics import Code, Diagnostic, Source, Span, UsageError, locate

SUFFIXES: Final = (".tir", ".py")

# A header that lacks its colon still counts: as a mere comment, it would let the default case pass in its place.
_COLON: Final = r"(?::|\b(?=(?:lower|emit|fmt)(?:[ \t]+-|[ \t]*$)))"
_HEADER: Final = re.compile(rf"(?m)^[ \t]*(#+[ \t]*(?i:irtool)[ \t]*(?:\[(.*?)\][ \t]*)?{_COLON}(.*?))[ \t]*$")
_LABEL: Final = re.compile(r"[\w-]+")

_READING: Final = [
    click.Option(["--function"]),
    click.Option(["-D", "sizes"], multiple=True),
    click.Option(["--expect"], type=click.Choice(get_args(Code))),
]
_LOWERING: Final = [
    *_READING,
    click.Option(["-p", "--passes"]),
    click.Option(["--target"]),
    click.Option(["--inputs"]),
    click.Option(["--no-check"], is_flag=True),
]
_OPTIONS: Final = {
    "lower": [*_LOWERING, click.Option(["--stop-after"]), click.Option(["--diff"], is_flag=True)],
    "emit": _LOWERING,
    "fmt": _READING,
}


class Request(NamedTuple):
    """What a header asks for. `expect` is the code of the diagnostic that is the result."""

    command: str = "lower"
    function: str | None = None
    sizes: tuple[str, ...] = ()
    expect: str | None = None
    passes: str | None = None
    target: str | None = None
    inputs: str | None = None
    no_check: bool = False
    stop_after: str | None = None
    diff: bool = False


class Case(NamedTuple):
    """`request` is a diagnostic if the header or the file cannot be read. `span` is the header's, if there is one."""

    file: Path
    label: str
    source: Source | None
    span: Span | None
    request: Request | Diagnostic

    @property
    def name(self) -> str:
        return f"{self.file}[{self.label}]" if self.label else str(self.file)

    @property
    def golden(self) -> Path:
        return self.file.with_suffix(f".{self.label}.golden" if self.label else ".golden")

    def finding(self, code: Code, message: str, help: str = "") -> Diagnostic:
        found = Diagnostic(code, message, self.span, help=help)
        locate([found], self.source)
        return found


def has_cases(file: Path) -> bool:
    """Every `.tir` file has. Most `.py` files hold no kernel, so one needs a header, and outside its strings."""
    if file.suffix != ".py" or not file.is_file():
        return file.suffix == ".tir"
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    tokens = tokenize.generate_tokens(StringIO(text).readline) if _HEADER.search(text) else ()
    try:
        return any(token.type == tokenize.COMMENT and _HEADER.match(token.line) for token in tokens)
    except (tokenize.TokenError, SyntaxError):  # its case says what is wrong with it
        return True


def read_cases(file: Path) -> list[Case]:
    try:
        source = api.read_source(file)
    except Diagnostic as error:
        return [Case(file, "", None, None, error)]
    cases: dict[str, Case] = {}
    for header in _HEADER.finditer(source.text):
        label = header[2] or ""
        case = Case(file, label if _LABEL.fullmatch(label) else "", source, header.span(1), Request())
        try:
            if label != case.label:
                raise UsageError("a label holds only letters, digits, `_` and `-`")
            if label.lower() in cases:
                raise UsageError("another header has this golden: give each its own label, as `# irtool[NAME]:`")
            if file.suffix == ".py" and file.with_suffix(".tir").exists():
                raise UsageError(f"{file.stem}.tir has the same goldens as this file: rename one of the two")
            for rival in map(case.golden.with_suffix, SUFFIXES) if label else ():
                if rival.is_file() and has_cases(rival):
                    raise UsageError(f"{case.golden.name} is the golden of {rival.name}: choose another label")
            case = case._replace(request=_request(header[3]))
        except UsageError as error:
            case = case._replace(request=case.finding("syntax", str(error)))
        cases[case.label.lower()] = case
    return list(cases.values()) or [Case(file, "", source, None, Request())]


def _request(text: str) -> Request:
    try:
        command, *arguments = shlex.split(text, comments=True) or ["lower"]
    except ValueError as error:
        raise UsageError(f"cannot read this header: {str(error).lower()}") from None
    if command not in _OPTIONS:
        raise UsageError(f"a header starts with `lower`, `emit` or `fmt`, not `{command}`")
    parser = click.Command(command, params=list(_OPTIONS[command]), add_help_option=False)
    try:
        request = Request(command, **parser.make_context(command, arguments).params)
    except click.NoSuchOption as error:
        known = ", ".join(option.opts[-1] for option in _OPTIONS[command])
        raise UsageError(f"a header cannot use {error.option_name}: `{command}` takes {known}") from None
    except click.UsageError as error:
        raise UsageError(f"cannot read this header: {error.format_message()}") from None
    if request.inputs and Path(request.inputs).name != request.inputs:
        raise UsageError("--inputs in a header names a file in the same folder")
    return request
