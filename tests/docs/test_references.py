"""What the docs refer to exists: commands, options, pages and headings."""

import re
import shlex

import pytest
import typer

from agentcanvas_flows.cli import app
from tests.docs.pages import ALL_PAGES, prose

CLI = typer.main.get_command(app)
# Options of Prefect and Ray.
FOREIGN_OPTIONS = {"--prefect-file", "--num-cpus"}
COMMAND_LINE = re.compile(r"^ *(?:\w+=\S+ +)*agentcanvas (.*)", re.MULTILINE)


def code_spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def command_lines(page):
    """The words after `agentcanvas`, in blocks and in running text."""
    text = "\n".join([page.read_text().replace("\\\n", " "), *code_spans(page)])
    for line in COMMAND_LINE.findall(text):
        yield shlex.split(re.split(r" (?:[|>]|&&?)(?: |$)", line)[0], comments=True)


def fault_in(words, command=CLI):
    """Why the command line would be refused, or None. Values are placeholders, so go unchecked."""
    if hasattr(command, "commands") and words and not words[0].startswith("-"):
        if words[0] not in command.commands:
            return f"no command '{words[0]}'"
        return fault_in(words[1:], command.commands[words[0]])
    # Running text may name an option without its value.
    valued = {name for p in command.params if not getattr(p, "is_flag", True) for name in p.opts}
    filled = [*words, "VALUE"] if words and words[-1] in valued else list(words)
    try:
        _, extra, _ = command.make_parser(typer.Context(command)).parse_args(filled)
    except Exception as error:  # noqa: BLE001 - typer exports no base class of its usage errors
        return str(error)
    return f"too many arguments: {extra}" if extra else None


def options_of(command):
    own = {name for param in command.params for name in (*param.opts, *param.secondary_opts)}
    return own.union(*map(options_of, getattr(command, "commands", {}).values()))


def test_command_lines_parse():
    lines = [(page.name, words) for page in ALL_PAGES for words in command_lines(page)]
    assert len(lines) > len(ALL_PAGES)
    assert [(name, words, fault) for name, words in lines if (fault := fault_in(words))] == []


@pytest.mark.parametrize("line", ["evaluate g", "eval g --episode 3", "show a b", "runs --force"])
def test_a_wrong_command_line_is_noticed(line):
    assert fault_in(line.split())


def test_options_named_alone_exist():
    known = options_of(CLI) | FOREIGN_OPTIONS | {"--help"}
    spans = [(page.name, span) for page in ALL_PAGES for span in code_spans(page)]
    named = [
        (name, option)
        for name, span in spans
        if span.startswith("--")
        for option in re.findall(r"(?<!\S)--[a-z][\w-]*", span)
    ]
    assert named
    assert [(name, option) for name, option in named if option not in known] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    broken = []
    for page in ALL_PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            file = page.parent / target if target else page
            if not file.exists() or (anchor and anchor not in anchors(file)):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
