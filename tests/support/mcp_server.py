"""A small stdio MCP server with faults to order, named in its arguments. It starts in milliseconds."""

import json
import os
import signal
import sys
from pathlib import Path

TOOLS = ["echo", "answer", "env", "hang", "die", "reject", "files.read/all"]


def command(*faults):
    return [sys.executable, "-IS", __file__, *faults]


def table(name, argv, **more):
    """The TOML for a server."""
    fields = {"command": argv[0], "args": argv[1:], **more}
    return f"[mcp.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())


def wrapped(pids, *faults):
    """Behind a shell, with no environment, deaf to TERM and to the end of its input."""
    script = 'trap "" TERM; echo $$ > "$0"; env -i "$@"; exit'
    return ["sh", "-c", script, str(pids), *command("stubborn", f"pids={pids}", *faults)]


def _text(text):
    return {"result": {"content": [{"type": "text", "text": text}]}}


def _call(name, arguments):
    match name:
        case "answer":
            return {"result": arguments}
        case "env":
            return _text(json.dumps({**os.environ, "cwd": str(Path.cwd())}))
        case "hang":
            return None
        case "die":
            sys.exit("out of cheese")
        case "reject":
            return {"error": {"code": -32602, "message": "no such city"}}
    return _text(json.dumps([name, arguments]))


def _answer(method, params, faults):
    if method == "initialize":
        about = {"name": "faulty", "version": "1"}
        return {
            "result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
        }
    if method == "tools/list" and "toolless" not in faults:
        at = int(params.get("cursor", 0))
        schema = {} if "sloppy" in faults else {"type": "object"}
        if "wordy" in faults:
            schema["description"] = "x" * 200_000
        page = {"tools": [{"name": name, "inputSchema": schema} for name in TOOLS[at : at + 3]]}
        more = at + 3 < len(TOOLS) or "endless" in faults
        return {"result": page | ({"nextCursor": str(at + 3)} if more else {})}
    if method == "tools/call":
        return _call(params["name"], params["arguments"])
    if "strict" in faults:
        sys.exit("expected initialize")
    return {"error": {"code": -32601, "message": "Method not found"}}


def main(faults):
    if "pids" in faults:
        with Path(faults["pids"]).open("a") as file:
            print(os.getpid(), file=file)
    if "tell" in faults:
        Path(faults["tell"]).write_text("up")
    if "hear" in faults:
        Path(faults["hear"]).read_text()
    for line in sys.stdin:
        if "noisy" in faults:
            print("noise" * 200_000, file=sys.stderr)
            print("noise, not JSON")
        request = json.loads(line)
        if "id" not in request or "mute" in faults:
            continue
        if answer := _answer(request["method"], request.get("params") or {}, faults):
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
    if "farewell" in faults:
        Path(faults["farewell"]).touch()
    if "stubborn" in faults:
        signal.pause()


if __name__ == "__main__":
    main(dict(argument.partition("=")[::2] for argument in sys.argv[1:]))
