"""Documentation examples run and print their documented output.

A `python` block is executed, and a `text` block immediately after it is the expected output. Commands in a
`console` block are executed and compared in the same way. Commands in other shell blocks are only parsed.
"""

import doctest
import pkgutil
import re
import shlex
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path

import pytest
from cyclopts import CycloptsError

import discrim
from discrim import results
from discrim.cli import COMMANDS, app, main
from discrim.report import plots

REPOSITORY_ROOT = Path(__file__).parents[1]
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PAGES = [REPOSITORY_ROOT / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]
CODE_FENCE_PATTERN = re.compile(r"^( *)```(\S*)[^\n]*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
SKIP_MARKER_PATTERN = re.compile(r"<!-- not run: [^\n]+ -->\s*\Z")
TRANSCRIPT_PATTERN = re.compile(r"^\$ (.+)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
COMMAND_PATTERN = re.compile(r"(?:^|[|;&$] |uv run )discrim +(.*)", re.MULTILINE)


@dataclass(frozen=True)
class CodeBlock:
    language: str
    text: str
    line_number: int
    preceding_text: str  # Markdown between the previous code block and this one.


def parse_code_blocks(page):
    source, previous_end = page.read_text(encoding="utf-8"), 0
    for match in CODE_FENCE_PATTERN.finditer(source):
        text = re.sub(rf"(?m)^{match[1]}", "", match[3])
        line_number = source.count("\n", 0, match.start()) + 1
        yield CodeBlock(match[2], text, line_number, source[previous_end : match.start()])
        previous_end = match.end()


def split_command(command):
    """Return the tokens of `command` up to the first comment, pipe or redirection."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    return list(takewhile(lambda token: token.strip("|;&<>"), lexer))


def assert_output_matches(expected_output, actual_output, location):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    matches = doctest.OutputChecker().check_output(expected_output, actual_output, flags)
    assert matches, f"{location}: expected output\n{expected_output}\nactual output\n{actual_output}"


parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@parametrize_pages
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")  # One example uses nearly collinear data.
def test_examples_print_documented_output(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block, next_block in pairwise([*parse_code_blocks(page), None]):
        location = f"{page.name}:{block.line_number}"
        if block.language == "python":
            code = compile("\n" * block.line_number + block.text, page, "exec")  # Preserves line numbers.
            if not SKIP_MARKER_PATTERN.search(block.preceding_text):
                exec(code, namespace)
                actual_output = capsys.readouterr().out
                if next_block and next_block.language == "text" and not next_block.preceding_text.strip():
                    assert_output_matches(next_block.text, actual_output, location)
        elif block.language == "console" and not SKIP_MARKER_PATTERN.search(block.preceding_text):
            for command, expected_output in TRANSCRIPT_PATTERN.findall(block.text):
                program, *arguments = split_command(command)
                exit_code = main(arguments)
                actual_output, stderr = capsys.readouterr()
                assert (program, exit_code) == ("discrim", 0), f"{location}: {stderr}"
                assert_output_matches(expected_output, actual_output, location)


@parametrize_pages
def test_command_lines_parse(page):
    for block in parse_code_blocks(page):
        if block.language in ("sh", "bash", "shell", "console"):
            for command in COMMAND_PATTERN.findall(block.text.replace("\\\n", " ")):
                try:
                    app.parse_args(split_command(command), exit_on_error=False, print_error=False)
                except CycloptsError as error:
                    pytest.fail(f"{page.name}:{block.line_number}: discrim {command}: {error}")


def test_api_reference_lists_every_public_name():
    paths = re.findall(r"\.\. auto\w+:: ([\w.]+)", (DOCS_DIRECTORY / "api.md").read_text(encoding="utf-8"))
    documented_objects = set(map(pkgutil.resolve_name, paths))
    public_objects = {getattr(module, name) for module in (discrim, results, plots) for name in module.__all__}
    assert public_objects - documented_objects == set()


@pytest.mark.parametrize(
    ("path", "pattern"), [("README.md", r"\(docs/([\w-]+)\.md\)"), ("docs/index.md", r"(?m)^([a-z-]+)$")]
)
def test_contents_link_every_page(path, pattern):
    linked_names = re.findall(pattern, (REPOSITORY_ROOT / path).read_text(encoding="utf-8"))
    assert {page.stem for page in DOCS_DIRECTORY.glob("*.md")} - {"index", *linked_names} == set()


def test_every_command_and_option_is_documented():
    documented_tokens = set(re.findall(r"[-\w]+", (DOCS_DIRECTORY / "commands.md").read_text(encoding="utf-8")))
    for name in (command.__name__ for command in COMMANDS):
        arguments = app[name].assemble_argument_collection()
        options = {argument.name for argument in arguments if argument.show and argument.name.startswith("--")}
        assert {name, *options} - documented_tokens == set()


def test_every_finding_code_is_documented():
    sources = (path.read_text(encoding="utf-8") for path in (REPOSITORY_ROOT / "src").rglob("*.py"))
    finding_codes = {code for text in sources for code in re.findall(r'Finding\(\s*"(\w+)"', text)}
    page = (DOCS_DIRECTORY / "findings.md").read_text(encoding="utf-8")
    assert finding_codes == set(re.findall(r"(?m)^### `(\w+)`$", page))
