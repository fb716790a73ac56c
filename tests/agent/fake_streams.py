"""The fake APIs' replies as streams of events, in the order that each API documents."""

import base64
import binascii
import json
import struct


def pieces(text):
    return [text[start : start + 3] for start in range(0, len(text or ""), 3)]


def chat_events(reply):
    (choice,) = reply["choices"]
    said = choice["message"]
    deltas = [{"role": "assistant", "content": ""}, *({"content": part} for part in pieces(said["content"]))]
    for index, call in enumerate(said.get("tool_calls", ())):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        parts = [
            call | {"function": {"name": name}},
            *({"function": {"arguments": p}} for p in pieces(arguments)),
        ]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices += [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]
    return [*({"choices": [each]} for each in choices), {"choices": [], "usage": reply["usage"]}]


def responses_events(reply):
    events = [{"type": "response.created", "response": reply | {"output": [], "status": "in_progress"}}]
    for item in reply["output"]:
        for part in [*item.get("summary", ()), *item.get("content", ())]:
            kind = {"summary_text": "reasoning_summary_text"}.get(part["type"], part["type"])
            text = part.get("text") or part["refusal"]
            events += [{"type": f"response.{kind}.delta", "delta": piece} for piece in pieces(text)]
    return [*events, {"type": f"response.{reply['status']}", "response": reply}]


def messages_events(reply):
    start = reply | {"content": [], "stop_reason": None, "usage": reply["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, block in enumerate(reply["content"]):
        if block["type"] == "tool_use":
            empty = block | {"input": {}}
            text = json.dumps(block["input"]) if block["input"] else ""
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in ["", *pieces(text)]]
        else:
            key = block["type"]
            empty = {"type": key, key: ""}
            deltas = [{"type": f"{key}_delta", key: part} for part in pieces(block[key])]
            deltas += (
                [{"type": "signature_delta", "signature": block["signature"]}] if key == "thinking" else []
            )
        events += [{"type": "content_block_start", "index": index, "content_block": empty}]
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events += [{"type": "content_block_stop", "index": index}]
    usage = {"output_tokens": reply["usage"]["output_tokens"], "input_tokens": None}
    end = {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": usage}
    return [*events, end, {"type": "message_stop"}]


def events_of(reply):
    kinds = {"chat.completion": chat_events, "response": responses_events}
    return kinds.get(reply.get("object"), messages_events)(reply)


def server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def aws_frame(event):
    """One message of AWS's binary event stream, which botocore decodes and checks."""
    names = {":message-type": "event", ":event-type": "chunk", ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in names.items()
    )
    body = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    frame = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    frame += struct.pack(">I", binascii.crc32(frame)) + headers + body
    return frame + struct.pack(">I", binascii.crc32(frame))
