"""Compares the manual with the product. Other tests run its longer examples."""

import re
import shlex

import pytest
import typer

from pipeline.base.params import SECTIONS
from pipeline.cli import app
from pipeline.cli.init import PRESETS
from pipeline.dataset.ingest.audit import DataSettings
from pipeline.dataset.splitting.splitter import SplitSettings
from pipeline.evaluation.perturbations import RobustnessSettings
from pipeline.export.abstention import ExportSettings
from pipeline.models.registry import list_families, load_family
from pipeline.pruning import PruneSettings
from pipeline.training.config import Recipe
from tests.support.factories import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_commands_parse(page):
    text = page.read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.is_file()
        assert not anchor or anchor in list_anchors(target)
    commands = typer.main.get_command(app).commands
    for block in re.findall(r"```sh\n(.+?)```", text, re.S):
        for line in re.findall(r"^(?:\w+=\S+ )?leafproof (.+)", block, re.M):
            name, *arguments = shlex.split(line, comments=True)
            commands[name].make_context(name, arguments)
    assert set(re.findall(r"PRESET=([a-z][\w-]+)", text)) <= PRESETS.keys()


def test_every_setting_and_preset_is_documented():
    text = (REPOSITORY / "docs" / "settings.md").read_text("utf-8")
    documented = {
        word for code in re.findall("`(.+?)`", text) for word in re.findall(r"[\w-]+", code)
    }
    settings_classes = [
        DataSettings,
        Recipe,
        SplitSettings,
        PruneSettings,
        ExportSettings,
        RobustnessSettings,
    ]
    settings_classes += [load_family(family).Settings for family in list_families()]
    settings = {name for cls in settings_classes for name in cls.model_fields}
    assert (settings | {*SECTIONS, *PRESETS}) - documented == {"format"}


def test_architecture_page_lists_every_stage_and_package():
    text = (REPOSITORY / "docs" / "architecture.md").read_text("utf-8")
    package = REPOSITORY / "pipeline"
    stages = [path.stem.replace("_", "-") for path in package.glob("stages/[a-z]*.py")]
    modules = [path.name for path in package.glob("[a-z]*.py")]
    modules += [f"{path.parent.name}/" for path in package.glob("*/__init__.py")]
    assert [name for name in stages + modules if f"`{name}`" not in text] == []
