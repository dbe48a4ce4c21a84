import asyncio
import json
import textwrap
from pathlib import Path

import pytest
from mcp.types import ToolAnnotations
from ruamel.yaml import YAML
from typer.testing import CliRunner

from shadowlane.console.cli import build
from shadowlane.console.commands.client import Failed
from shadowlane.core.config.load import load
from shadowlane.core.errors import UserError
from shadowlane.simulator.examples import example
from shadowlane.simulator.schemas import Schema
from tests.tools.mcp_servers import serving, shop

SAMPLE = Path(__file__).with_name("billing.openapi.yaml")
AGENT = "agents:\n  a:\n    baseline: v1\n    versions: {v1: {url: 'http://127.0.0.1:1'}}\n"


@pytest.fixture
def draft(tmp_path):
    """Runs the command, and loads a config into which its output was pasted. A dict is saved as a file first."""

    def run(source, *options):
        if isinstance(source, dict):
            (file := tmp_path / "api.json").write_text(json.dumps(source))
            source = file
        result = CliRunner().invoke(build(), ["draft-tools", str(source), *options], catch_exceptions=False)
        (config := tmp_path / "shadowlane.yaml").write_text(AGENT + textwrap.indent(result.stdout, "    "))
        (server,) = load(config).config.agents["a"].tool_servers.values()
        return server, result

    return run


def reads(server):
    return [name for name, tool in server.tools.items() if tool.effect == "read"]


def api(paths, **rest):
    return {"openapi": "3.1.0", "servers": [{"url": "https://api.example"}], "paths": paths, **rest}


def test_only_a_get_that_looks_harmless_is_drafted_as_a_read(draft):
    server, result = draft(SAMPLE)
    assert (server.url, reads(server)) == ("https://eu.billing.example/v1", ["getOrder", "listRefunds"])
    assert server.tools["delete_orders_order_id"].route == "DELETE /orders/{order_id}"
    assert [line.split("# check: ")[1] for line in result.stdout.splitlines() if "#" in line] == [
        "a GET, but its path says `cancel`",
        "a POST that may only search",
        "a GET, but its name says `create`",
    ]
    assert result.stderr.startswith("2 reads and 5 writes, 3 of them marked `check`.")


def test_a_write_gets_its_idempotency_key_and_a_schema_that_stands_alone(draft):
    refund = draft(SAMPLE)[0].tools["createRefund"]
    assert refund.idempotency_key == "idempotencyKey"
    assert refund.output_schema == {
        "type": "object",
        "required": ["id", "amount"],
        "properties": {
            "id": {"type": "string", "pattern": r"^re_\d+$"},
            "amount": {"type": "number", "exclusiveMinimum": 0},
            "state": {"type": ["string", "null"], "enum": ["failed", "succeeded", None]},
            "replaces": {"type": "object"},
        },
    }
    assert example(Schema(refund.output_schema), "", {})["state"] == "succeeded"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_and_yaml_give_one_draft_however_they_are_saved(draft, tmp_path, encoding):
    text = SAMPLE.read_text("utf-8")
    as_json = json.dumps(YAML(typ="safe").load(text), indent="\t", ensure_ascii=False)
    for name, content in (("a.yml", text), ("a.json", as_json), ("a.txt", as_json)):
        (tmp_path / name).write_text(content, encoding, newline="\r\n")
        assert draft(tmp_path / name)[1].stdout == draft(SAMPLE)[1].stdout


def test_swagger_2(draft):
    answer = {"200": {"$ref": "#/responses/Made"}}
    body = {"in": "body", "name": "body", "schema": {"properties": {"idempotency_key": {}}}}
    server, _ = draft(
        {
            "swagger": "2.0",
            "host": "api.example:8443",
            "basePath": "/v2",
            "paths": {
                "/pets": {"post": {"parameters": [body], "responses": answer}, "get": {"parameters": [body]}}
            },
            "responses": {"Made": {"schema": {"type": "array", "items": {"$ref": "#/definitions/a~1b"}}}},
            "definitions": {"a/b": {"type": "integer", "x-nullable": True}},
        }
    )
    assert (server.url, reads(server)) == ("https://api.example:8443/v2", [])
    made = server.tools["post_pets"]
    assert made.idempotency_key == "idempotency_key"
    assert made.output_schema == {"type": "array", "items": {"type": ["integer", "null"]}}


def test_odd_operations_never_make_a_draft_that_fails_to_load(draft):
    wide = {"properties": {str(n): {"$ref": f"#/components/schemas/{n}"} for n in range(20)}}
    odd = {
        "properties": {"a": {"type": "file", "pattern": r"\p{L}", "required": True}, "b": {"$ref": "x.json"}}
    }

    def giving(schema):
        return {"post": {"responses": {"2XX": {"content": {"application/hal+json": {"schema": schema}}}}}}

    paths = {
        "/a": {"get": {"operationId": "same"}, "parameters": []},
        "/b c": {"get": {"operationId": "same"}},
        "/c": {"get": {"operationId": "no: 😀\n  effect: read\x1b[2J #"}, "put": {"operationId": "true"}},
        "/d/{x}": {"get": {"operationId": "one"}},
        "/d/{y}?action=delete": {"get": None},
        "/e/{": {"get": {}},
        "/f": {"$ref": "other.yaml"},
        "/g": {"get": {"servers": [{"url": "https://other.example"}]}},
        "/h": {"$ref": "#/components/pathItems/h"},
        "/wide": giving(wide),
        "/odd": giving(odd),
    }
    components = {
        "schemas": {str(n): wide for n in range(20)},
        "pathItems": {"h": {"get": {"summary": "Resets it"}}},
    }
    server, result = draft(api(paths, components=components))
    assert reads(server) == ["same", "same_2", "no: 😀\n  effect: read\x1b[2J #"]
    assert list(server.tools)[3:] == ["true", "one", "get_h", "post_wide", "post_odd"]
    assert len(server.tools["post_wide"].output_schema["properties"]) == 20
    assert (result.stderr.count("left out"), "\x1b" in result.stdout) == (3, False)


@pytest.mark.parametrize(
    ("document", "options", "message"),
    [
        ({"openapi": "4.0.0"}, [], "needs `swagger: 2.0`"),
        (api({}), [], "has no tools"),
        (api({}, servers=[{"url": "/v1"}]), [], "add --url"),
        (api({}), ["--url", "api.example"], "url: write a full URL"),
        (api({}), ["--name", "a b"], "--name: a name is"),
        (api({}), ["--header", "authorization: Bearer x"], "a name and an environment variable"),
        (api({}), ["--header", "authorization=NOT_SET_ANYWHERE"], "NOT_SET_ANYWHERE is not set"),
        ("no-such-file.yaml", [], "can't be read"),
    ],
)
def test_bad_input_names_its_cause(draft, document, options, message):
    with pytest.raises(UserError, match=message):
        draft(document, *options)


async def test_an_mcp_tool_is_a_read_only_if_its_hint_and_its_name_agree(draft, monkeypatch):
    server = shop()
    hints = {
        "get_refund": ToolAnnotations(read_only_hint=True),
        "cancel_order": ToolAnnotations(read_only_hint=True),
        "orders": ToolAnnotations(read_only_hint=True, destructive_hint=True),
        "list_orders": None,
    }
    for name, annotations in hints.items():
        server.add_tool(lambda: server.ledger.append("called"), name=name, annotations=annotations)
    inner, seen = server.streamable_http_app(), set()

    async def noting_credentials(scope, receive, send):
        seen.update(value for name, value in scope.get("headers", ()) if name == b"authorization")
        await inner(scope, receive, send)

    monkeypatch.setenv("SHOP_AUTH", "Bearer hidden")
    async with serving(noting_credentials) as url:
        drafted, result = await asyncio.to_thread(draft, f"{url}/mcp", "--header", "Authorization=SHOP_AUTH")
        with pytest.raises(Failed, match="status 404"):
            await asyncio.to_thread(draft, url)
    assert (drafted.protocol, reads(drafted), len(drafted.tools)) == ("mcp", ["get_order", "get_refund"], 6)
    assert (drafted.tools["refund"].idempotency_key, result.stdout.count("# check")) == ("idempotency_key", 4)
    assert (seen, server.ledger) == ({b"Bearer hidden"}, [])
    assert "hidden" not in result.output
