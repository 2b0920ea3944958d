"""Reads a request from the JSON file that is its argument, and writes the answer over it."""

from __future__ import annotations

import ctypes
import json
import signal
import sys
from pathlib import Path
from typing import Any

from . import Refusal
from .compiler import Compiler
from .matching import Matches
from .placement import Placement
from .points import Points, choose
from .walk import Walk

PR_SET_PDEATHSIG = 1


def lower(stem: Path, breakpoints: list[dict[str, Any]]) -> dict[str, Any]:
    compiler = Compiler(stem)
    text = compiler.read("ttgir")
    if "ttg.warp_specialize" in text:
        raise Refusal("its warps are specialised")
    source, built = compiler.parse(compiler.read("source")), compiler.parse(text)
    if any(value.type.layout for op in source.ops for value in op.results):
        raise Refusal("it is written in Gluon")
    module, _ = compiler.run(source.numbered(), ["ttir", "ttgir"])
    numbered = compiler.parse(str(module), module)
    if numbered.structure() != built.structure():
        raise Refusal("Triton does not optimise it in the same way again")

    matches = Matches(built, numbered)
    walk = Walk(source, matches)
    chosen = choose(walk.points, breakpoints)
    placement = Placement(matches, compiler.metadata["num_warps"], walk.steps)
    points = Points(walk.graph, placement.placed, chosen)
    # cudap fuses the products that are fused in the original.
    ptx, metadata = compiler.run(points.ttgir(built), ["llir", "ptx"], enable_fp_fusion=False)
    if any(metadata.get(size, 0) > compiler.metadata.get(size, 0) for size in ("shared", "global_scratch_size")):
        raise Refusal("it would need more shared memory than its launch has")
    options = (compiler.metadata.get("ptx_options") or "").split()
    options += [] if compiler.metadata["enable_fp_fusion"] else ["--fmad=false"]
    answer = {"ptx": points.ptx(ptx), "originalPtx": compiler.read("ptx"), "options": options}
    return answer | {"points": points.describe(), "frameSize": points.frame_size}


def main() -> None:
    # This must not outlive cudap.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL.value)
    path = Path(sys.argv[1])
    request = json.loads(path.read_text(encoding="utf-8"))
    sys.path.insert(1, request["packages"])
    sys.setrecursionlimit(20_000)
    try:
        answer: dict[str, Any] = {"lowered": lower(Path(request["stem"]), request["breakpoints"])}
    except Refusal as refusal:
        answer = {"refused": str(refusal)}
    path.write_text(json.dumps(answer), encoding="utf-8")


if __name__ == "__main__":
    main()
