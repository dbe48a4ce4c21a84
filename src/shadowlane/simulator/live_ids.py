"""A shadow has its own thread ids. A call that names one means what the live call meant by the live id."""

from urllib.parse import quote

from msgspec.structs import replace

from shadowlane.core.documents import Json, may_hold
from shadowlane.core.http.message import Request
from shadowlane.core.tools.calls import UNDECLARED, tool_call
from shadowlane.core.tools.requests import ToolRequest


def with_live_ids(asked: ToolRequest, live_ids: dict[str, str]) -> ToolRequest:
    def restored(value: Json) -> Json:
        if isinstance(value, dict):
            return {key: restored(item) for key, item in value.items()}
        if isinstance(value, list):
            return [restored(item) for item in value]
        if type(value) is int and (live_id := live_ids.get(str(value), "")).isdecimal():
            return int(live_id)
        for shadow_id, live_id in live_ids.items() if isinstance(value, str) else ():
            value = value.replace(shadow_id, live_id)
        return value

    call, request = asked.call, asked.request
    if call is None or not live_ids or not may_hold([call.tool, call.arguments], live_ids):
        return asked
    name, arguments = restored([call.tool, call.arguments])
    if (name, arguments) == (call.tool, call.arguments):
        return asked
    tool = asked.server.tools.get(call.tool, UNDECLARED)
    compared = tool_call(call.server, call.tool, tool, arguments).compared
    call = replace(call, tool=name, arguments=arguments, compared=compared)
    target = request.target
    for shadow_id, live_id in live_ids.items():
        target = target.replace(shadow_id, quote(live_id, safe=""))
    request = request if request.document is None else request.with_document(restored(request.document))
    return asked._replace(call=call, request=Request(request.method, target, request.headers, request.body))
