import asyncio
import json
import socket
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from shadowlane.console import analyst
from shadowlane.console.cli import build
from shadowlane.core.errors import UserError
from tests.support.lane import FREE_PORTS
from tests.support.servers import read_order
from tests.support.setups import BIG_REFUND, TOOLS


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in `tmp_path`, in this process: a new one takes a second to import the statistics."""
    monkeypatch.chdir(tmp_path)

    async def run(*arguments, typed=None):
        result = await asyncio.to_thread(CliRunner().invoke, build(), list(map(str, arguments)), typed)
        if isinstance(result.exception, UserError):
            return SimpleNamespace(status=2, out=result.stdout, error=str(result.exception))
        if result.exception and not isinstance(result.exception, SystemExit):
            raise result.exception
        return SimpleNamespace(status=result.exit_code, out=result.stdout, error=result.stderr)

    return run


@pytest.fixture
def analysis_here(monkeypatch):
    """The analysis process takes a second to start."""

    async def call(self, function, *arguments):
        from shadowlane.analysis.exports import service

        database = analyst.Database(self._url)
        try:
            return await database.run(getattr(service, function.removeprefix("exports.")), *arguments)
        finally:
            await database.close()

    monkeypatch.setattr(analyst.Analyst, "call", call)


class Job:
    """What a CI job has: a config, a case file and two shadow deployments. No server runs."""

    def __init__(self, folder, cli, s1, s2, billing):
        self.folder, self.cli, self.s1, self.s2, self.billing = folder, cli, s1, s2, billing
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        versions = {}
        for name, deployment in (("v1", s1), ("v2", s2)):
            deployment.tools = f"http://127.0.0.1:{self.port}/support/{name}/billing"
            versions[name] = {"url": f"{billing.url}/live/{name}", "shadow_url": deployment.url}
        self.agent = {
            "profile": "openai-chat",
            "baseline": "v1",
            "versions": versions,
            "tool_servers": {"billing": {"url": billing.url, "tools": dict(TOOLS)}},
            "safety_rules": [BIG_REFUND],
            "probe": {"path": "/v1/chat/completions", "body": {"calls": {"*": [read_order()]}}},
        }
        listen = FREE_PORTS | {"simulator": f"127.0.0.1:{self.port}"}
        self.config = {"listen": listen, "agents": {"support": self.agent}}

    def write(self, *cases):
        (self.folder / "shadowlane.yaml").write_text(json.dumps(self.config))
        (self.folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))

    async def replay(self, *options):
        """One trial of each case on v2, unless `options` say more. Adds the `report`, and its `rows` by case."""
        usual = ("--cand", "v2", "--trials", 1, "--p0-trials", 1, "--json")
        result = await self.cli("replay", "cases.jsonl", *usual, *options)
        if result.status != 2:
            result.report = json.loads(result.out)
            result.all_rows = list(map(json.loads, (self.folder / result.report["file"]).open()))
            result.rows = {row["case"]: row for row in result.all_rows if row["side"] == "cand"}
            result.outcomes = {name: (row["outcome"], row["reason"]) for name, row in result.rows.items()}
        return result


@pytest.fixture
async def job(tmp_path, cli, servers):
    return Job(tmp_path, cli, await servers.agent("s1"), await servers.agent("s2"), await servers.billing())
