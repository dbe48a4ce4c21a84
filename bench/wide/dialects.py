"""How a turn and its answer look in each built-in profile."""

from collections.abc import Callable
from typing import NamedTuple

from bench.wide.wire import encoded

TEXT = "Where is my parcel? It should have come on Monday. " * 4
THREAD, MINTED = "@thread@", "@minted@"
"""Replaced in each request, and in each answer."""
_USAGE = {"input_tokens": 250, "output_tokens": 200}


class Dialect(NamedTuple):
    path: str
    request: Callable
    """From the history, as (role, text) pairs."""
    answer: Callable | None
    """From the history too, since some runtimes send it back."""
    word: bytes
    end: list[bytes]
    streamed_path: str = ""
    may_lack_thread: bool = True


def _event(data, name=None):
    return (f"event: {name}\n".encode() if name else b"") + b"data: %b\n\n" % encoded(data)


def _typed(kind, **rest):
    return _event({"type": kind, **rest}, kind)


def _messages(history):
    return [{"role": role, "content": text} for role, text in history]


def _response(_):
    output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": TEXT}]}]
    return {"id": MINTED, "status": "completed", "error": None, "output": output, "usage": _USAGE}


def _graph_state(history):
    kinds = {"user": {"type": "human"}, "assistant": {"type": "ai", "usage_metadata": _USAGE}}
    whole = enumerate([*history, ("assistant", TEXT)])
    return {"messages": [{"id": f"m{n}", "content": text, **kinds[role]} for n, (role, text) in whole]}


def _a2a(**result):
    return {"jsonrpc": "2.0", "id": 1, "result": result}


def _adk(text, **rest):
    return {"id": "e1", "invocationId": "i1", "content": {"role": "model", "parts": [{"text": text}]}, **rest}


_CHAT_USAGE = {"prompt_tokens": 250, "completion_tokens": 200}
_ADK_END = _adk(TEXT, usageMetadata={"promptTokenCount": 250, "candidatesTokenCount": 200})
_TASK = {"contextId": THREAD, "status": {"state": "TASK_STATE_COMPLETED"}}
DIALECTS = {
    "generic": Dialect(
        "/ask",
        lambda history: {"messages": _messages(history)},
        lambda _: {"text": TEXT, "usage": _USAGE},
        _event({"text": " parcel"}),
        [_event({"usage": _USAGE})],
    ),
    "openai-chat": Dialect(
        "/v1/chat/completions",
        lambda history: {"model": "support", "messages": _messages(history)},
        lambda _: {"choices": [{"message": {"role": "assistant", "content": TEXT}}], "usage": _CHAT_USAGE},
        _event({"id": "c1", "choices": [{"index": 0, "delta": {"content": " parcel"}}], "usage": None}),
        [_event({"choices": [], "usage": _CHAT_USAGE}), b"data: [DONE]\n\n"],
    ),
    "openai-responses": Dialect(
        "/v1/responses",
        lambda history: {"model": "support", "input": _messages(history)},
        _response,
        _typed("response.output_text.delta", item_id="m1", output_index=0, delta=" parcel"),
        [_typed("response.completed", response=_response(None))],
    ),
    "anthropic": Dialect(
        "/v1/messages",
        lambda history: {"model": "support", "max_tokens": 500, "messages": _messages(history)},
        lambda _: {"type": "message", "content": [{"type": "text", "text": TEXT}], "usage": _USAGE},
        _typed("content_block_delta", index=0, delta={"type": "text_delta", "text": " parcel"}),
        [_typed("message_delta", usage=_USAGE), _typed("message_stop")],
    ),
    "langgraph": Dialect(
        f"/threads/{THREAD}/runs/wait",
        lambda history: {"assistant_id": "support", "input": {"messages": _messages(history[-1:])}},
        _graph_state,
        _event(
            [{"id": "m9", "type": "AIMessageChunk", "content": " parcel", "usage_metadata": None}, {}],
            "messages",
        ),
        [
            _event(
                [{"id": "m9", "type": "AIMessageChunk", "content": "", "usage_metadata": _USAGE}, {}],
                "messages",
            )
        ],
        f"/threads/{THREAD}/runs/stream",
        may_lack_thread=False,
    ),
    "a2a": Dialect(
        "/",
        lambda history: {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "SendMessage",
            "params": {"message": {"messageId": "m1", "contextId": THREAD, "parts": [{"text": TEXT}]}},
        },
        lambda history: _a2a(
            task=_TASK | {"id": MINTED, "history": [{"role": r, "parts": [{"text": t}]} for r, t in history]}
        ),
        _event(
            _a2a(
                artifactUpdate={
                    "taskId": MINTED,
                    "contextId": THREAD,
                    "artifact": {"parts": [{"text": " parcel"}]},
                }
            )
        ),
        [_event(_a2a(statusUpdate=_TASK | {"taskId": MINTED}))],
        may_lack_thread=False,
    ),
    "ag-ui": Dialect(
        "/",
        lambda history: {"threadId": THREAD, "runId": "r1", "messages": _messages(history)},
        None,
        _event({"type": "TEXT_MESSAGE_CONTENT", "messageId": "m1", "delta": " parcel"}),
        [_event({"type": "RUN_FINISHED", "threadId": THREAD, "runId": "r1"})],
        may_lack_thread=False,
    ),
    "adk": Dialect(
        "/run",
        lambda history: {
            "appName": "support",
            "userId": f"of-{THREAD}",
            "sessionId": THREAD,
            "newMessage": {"role": "user", "parts": [{"text": text} for _, text in history]},
        },
        lambda _: [_ADK_END],
        _event(_adk(" parcel", partial=True)),
        [_event(_ADK_END)],
        "/run_sse",
        may_lack_thread=False,
    ),
}
