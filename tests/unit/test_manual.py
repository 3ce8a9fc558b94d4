"""The manual's examples run, its manifests are valid, and its links lead somewhere."""

import argparse
import contextlib
import importlib
import io
import keyword
import re
import shlex
from itertools import takewhile
from pathlib import Path

import pytest
import yaml

from huddle_operator import clock
from huddle_operator.api import crds, names, values
from huddle_operator.api.settings import parse_setting
from huddle_operator.cli.main import COMMANDS, execute
from huddle_placement.model.plan import Reason
from tests.unit.manual import PAGES, ROOT, Command, blocks_of, commands_of, settle
from tests.unit.planning import run_plan, tree

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


class StoppedClock(clock.Clock):
    def now(self):
        return values.timestamp("2026-01-31T09:00:00Z")


def run(line):
    """Return what a line prints on both streams. It is `cat FILE`, or `huddle` with an optional `> FILE`."""
    program, *words = shlex.split(line, comments=True)
    if program == "cat":
        return Path(*words).read_text()
    assert program == "huddle" and "|" not in words, (
        f"mark `{line}` with <!-- sandbox --> or <!-- not run: why -->"
    )
    screen = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with contextlib.ExitStack() as stack:
        stack.enter_context(clock.using(StoppedClock()))
        stack.enter_context(contextlib.redirect_stderr(screen))
        output = screen
        if words[-2:-1] == [">"]:
            output, words = stack.enter_context(Path(words[-1]).open("w")), words[:-2]
        stack.enter_context(contextlib.redirect_stdout(output))
        execute(words)
    return screen.buffer.getvalue().decode()


@each_page
def test_commands_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-cluster"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    results = [(command, run(command.line)) for command in commands_of(page, "", tmp_path)]
    settle(page, [(command, printed) for command, printed in results if not command.shows(printed)])


@each_page
def test_commands_that_are_not_run_have_valid_flags(page):
    lines = []
    for block in blocks_of(page):
        assert re.fullmatch(r"|sandbox|not run: .+", block.mark) or not block.commands
        lines += [command.line for command in block.commands]
        lines += block.text.replace("\\\n", " ").splitlines() if block.language == "sh" else []
    for line in lines:
        for name, rest in re.findall(r"(?:^|\| |&& |bin/)huddle ([a-z]+)(?=(.*))", line):
            assert name in COMMANDS, line
            parser = argparse.ArgumentParser(prog=f"huddle {name}")
            module = f"huddle_operator.cli.{name}{'_' * keyword.iskeyword(name)}"
            importlib.import_module(module).configure(parser)
            words = shlex.split(rest, comments=True)
            if "--help" not in words:
                parser.parse_args(list(takewhile(lambda word: word[:1] not in "|&>", words)))


@each_page
def test_manifests_are_valid(page):
    models = {model.__name__: model for model in crds.custom_resources()}
    for block in (block for block in blocks_of(page) if block.language == "yaml"):
        objects = [each for each in yaml.safe_load_all(block.text) if "apiVersion" in each]
        for obj in objects:
            if obj["apiVersion"] == names.API_VERSION:
                models[obj["kind"]].parse(obj)
        if objects and names.GATE in block.text and not block.file_name:  # a file is run by its commands
            code, plan, errors = run_plan(*tree([4, 4], [4, 4]), *objects)
            assert code == 0 and plan["gangs"], errors
            assert [gang["message"] for gang in plan["gangs"] if gang["reason"] == "InvalidSpec"] == []


@each_page
def test_annotations_are_valid(page):
    for key, text in re.findall(r"^ *(huddle\.dev/[\w-]+): (.*)", page.read_text(), re.MULTILINE):
        if key not in names.OWN_KEYS:
            parse_setting(key, yaml.safe_load(text))


def test_every_annotation_is_listed_with_a_valid_example():
    table = (ROOT / "docs" / "annotations.md").read_text().split("\n## ")[1]
    examples = {names.PREFIX + key: text for key, text in re.findall(r'\| `(.+?)` \| `"?(.+?)"?` \|', table)}
    assert set(examples) == set(names.USER_KEYS)
    for key, text in examples.items():
        parse_setting(key, text)


def test_every_reason_for_waiting_is_listed():
    page = (ROOT / "docs" / "concepts.md").read_text()
    assert [reason for reason in Reason if f"`{reason.value}`" not in page] == []


def assert_leads_somewhere(source, target, anchor):
    assert target.exists(), f"{source} links to {target}"
    if anchor:
        prose = re.sub(r"```.*?```", "", target.read_text(), flags=re.DOTALL)
        titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
        assert anchor in anchors, f"{source} links to {target.name}#{anchor}"


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert_leads_somewhere(page.name, page.parent / path if path else page, anchor)


def test_the_pages_that_code_and_manifests_name_exist():
    folders = ("operator", "placement", "manifests", "charts", "examples")
    for source in (each for name in folders for each in (ROOT / name).rglob("*")):
        if source.suffix in (".py", ".yaml", ".json", ".txt"):
            for path, anchor in re.findall(r"\b(docs/[\w-]+\.md)#?([\w-]*)", source.read_text()):
                assert_leads_somewhere(source, ROOT / path, anchor)


@each_page
def test_the_page_is_in_the_index(page):
    assert page.name == "README.md" or f"]({page.name})" in (ROOT / "docs" / "README.md").read_text()


@pytest.mark.parametrize(
    ("shown", "same"),
    [
        ("a  b\nc\n", True),
        ("a ...\n", True),
        ("...\nc\n", True),
        ("a b\n", False),
        ("a ... d\n", False),
        ("", False),
    ],
)
def test_only_spacing_and_dots_may_differ(shown, same):
    assert Command("huddle", shown, (0, 0), "").shows("a b\nc\n") == same
