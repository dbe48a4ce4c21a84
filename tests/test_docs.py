import re
from pathlib import Path

import pytest

from docs import reference
from shadowlane.core import documents
from shadowlane.core.config.agents import Agent
from shadowlane.core.config.base import fields_of
from shadowlane.core.config.load import load, parse_yaml
from shadowlane.core.config.root import Config
from shadowlane.core.config.tools import ToolServer
from shadowlane.gateway import assignment
from tests.support import stores

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXAMPLES = [
    pytest.param(text, id=f"{path.name}:{number}")
    for path, page in PAGES.items()
    for number, text in enumerate(re.findall(r"^```yaml\n(.*?)^```", page, re.M | re.S), 1)
    if not re.match(r"# \S+\.ya?ml\n", text) or text.startswith("# shadowlane")  # another program's file
]
AGENT = {"baseline": "v1", "versions": {"v1": {"url": "http://127.0.0.1:9001"}}}
# What an excerpt is laid over, by the level that its keys belong to.
SURROUNDINGS = {
    Config: {"agents": {"support": AGENT}},
    Agent: AGENT,
    ToolServer: {"url": "http://127.0.0.1:9100"},
}


@pytest.mark.parametrize("text", EXAMPLES)
def test_config_examples_load(text, tmp_path, monkeypatch):
    for name in re.findall(r"env: (\w+)", text):
        scheme = "redis" if "REDIS" in name else "postgresql" if "DATABASE" in name else "https"
        monkeypatch.setenv(name, f"{scheme}://example.test/{name}" if "URL" in name else f"some-long-{name}")
    (path := tmp_path / "shadowlane.yaml").write_text(text)
    document = parse_yaml(path, text.encode())
    if any("baseline" in agent for agent in document.get("agents", {}).values()):
        load(path)
        return
    model = next(model for model in SURROUNDINGS if document.keys() <= fields_of(model).keys())
    model(**documents.merged(SURROUNDINGS[model], document))


def test_the_config_reference_is_current():
    assert PAGES[ROOT / "docs/configuration.md"] == reference.page(), "run `make reference`"


def test_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page, re.M)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for path, page in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page):
            linked = (path.parent / target).resolve() if target else path
            if not linked.exists() or (anchor and anchor not in anchors(linked.read_text())):
                broken.append(f"{path.name}: {target}#{anchor}")
    assert broken == []


def test_the_tests_that_the_promises_name_exist():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    named = re.findall(r"`(test_\w+)`", PAGES[ROOT / "docs/architecture.md"])
    assert (len(named) >= 8, [name for name in named if f"def {name}(" not in tests]) == (True, [])


def test_the_documented_sql_gives_the_gateways_point(postgres):
    (sql,) = re.findall(r"```sql\n(.*?)```", PAGES[ROOT / "docs/experiments.md"], re.S)
    for user in ("user-42", "zoë", "7"):
        (row,) = stores.select(postgres.url("postgres"), sql.replace("user-42", user))
        assert row["point"] == assignment.point("support", "new-model", "arm", user)
