"""Checks the starter project in this folder with real CMake, nvcc, clangd and cudap.

The argument is the folder that has cmake and clangd. cudap is started as the launch file for Eclipse says.
"""

import json
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

TOOLS = Path(sys.argv[1])
SOURCE = Path("main.cu").resolve()
TEXT = SOURCE.read_text()


class Peer:
    """A language server or a debug adapter, which frame their messages alike."""

    def __init__(self, command):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self.count = 0

    def send(self, message):
        body = json.dumps(message).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def until(self, key, value):
        while True:
            length = int(self.process.stdout.readline().split()[1])
            self.process.stdout.readline()
            message = json.loads(self.process.stdout.read(length))
            if message.get(key) == value:
                return message

    def call(self, method, params):
        self.count += 1
        self.send({"jsonrpc": "2.0", "id": self.count, "method": method, "params": params})
        return self.until("id", self.count)["result"]

    def request(self, command, arguments):
        self.count += 1
        self.send({"type": "request", "seq": self.count, "command": command, "arguments": arguments})
        response = self.until("request_seq", self.count)
        assert response["success"], response
        return response.get("body")

    def close(self):
        self.process.stdin.close()
        self.process.wait()


def run(tool, *arguments):
    result = subprocess.run([TOOLS / tool, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def flags(folder, *settings):
    run("cmake", "-B", folder, *settings)
    return json.loads(Path(folder, "compile_commands.json").read_text())[0]["command"].split()


def after(text):
    lines = TEXT[: TEXT.index(text) + len(text)].split("\n")
    return {"line": len(lines) - 1, "character": len(lines[-1])}


def check_build():
    debug = flags("build")
    assert {"-g", "-G"} <= set(debug) and "code=[compute_75,sm_75]" in "".join(debug), debug
    run("cmake", "--build", "build")
    assert not {"-g", "-G"} & set(flags("release", "-DCMAKE_BUILD_TYPE=Release"))


def check_clangd():
    run("clangd", "--check=main.cu", "--tweaks=")
    clangd, document = Peer([TOOLS / "clangd", "--background-index=false", "--completion-parse=always"]), {"uri": SOURCE.as_uri()}
    clangd.call("initialize", {"rootUri": SOURCE.parent.as_uri(), "capabilities": {}})
    opened = {"textDocument": {**document, "languageId": "cuda", "version": 1, "text": TEXT}}
    clangd.send({"jsonrpc": "2.0", "method": "textDocument/didOpen", "params": opened})
    assert clangd.until("method", "textDocument/publishDiagnostics")["params"]["diagnostics"] == []

    def ask(method, text):
        return clangd.call(f"textDocument/{method}", {"textDocument": document, "position": after(text)})

    assert {"x", "y", "z"} <= {item["insertText"] for item in ask("completion", "blockIdx.")["items"]}
    assert ask("definition", "cudaDeviceSync")[0]["uri"].endswith("/cuda_runtime_api.h")
    assert ask("definition", "    sax")[0]["range"]["start"]["line"] == after("void saxpy")["line"]
    clangd.close()


def check_breakpoint():
    attributes = {
        each.get("key").split("ATTR_DSP_")[1]: each for each in ElementTree.parse("cudap-app.launch").getroot()
    }
    cudap = Peer([attributes["CMD"].get("value"), *(entry.get("value") for entry in attributes["ARGS"])])
    cudap.request("initialize", {"adapterID": "cudap"})
    cudap.request("launch", json.loads(attributes["PARAM"].get("value")))
    line = after("Break here")["line"] + 1
    [result] = cudap.request("setBreakpoints", {"source": {"path": str(SOURCE)}, "breakpoints": [{"line": line}]})[
        "breakpoints"
    ]
    assert (result["verified"], result["line"]) == (True, line), result
    cudap.request("disconnect", {})
    cudap.close()


signal.alarm(200)
check_build()
check_clangd()
check_breakpoint()
print("The starter builds, clangd completes and navigates in it, and cudap verifies a breakpoint in its kernel")
