"""Triton's own compiler, set up as it was for one kernel of its cache."""

from __future__ import annotations

import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from . import Refusal
from .mlir import Module

OLDEST, NEWEST = (3, 5), (3, 9)


def frozen(value: Any) -> Any:
    return tuple(map(frozen, value)) if isinstance(value, list) else value


class Compiler:
    def __init__(self, stem: Path) -> None:
        """`stem` is the path of the kernel's files, without their endings."""
        self.stem = stem
        self.metadata = json.loads(self.read("json"))
        # The metadata has the environment variables that change the code.
        for name in [it for it in os.environ if it.startswith(("TRITON_", "MLIR_", "LLVM_", "NVPTX_"))]:
            del os.environ[name]
        os.environ.update({name: str(value) for name, value in self.metadata.items() if name.isupper()})
        os.environ["TRITON_BACKENDS_IN_TREE"] = "1"

        import triton
        from triton._C.libtriton import ir
        from triton.backends.compiler import GPUTarget
        from triton.compiler.compiler import make_backend

        version = triton.__version__
        if not OLDEST <= tuple(map(int, version.split(".")[:2])) <= NEWEST:
            raise Refusal(
                f"cudap knows Triton {OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}, and this is {version}"
            )
        if self.metadata.get("triton_version") != version:
            raise Refusal("another version of Triton has compiled it")
        if self.metadata["num_ctas"] != 1:
            raise Refusal("its programs have several blocks")
        self.ir, self.backend = ir, make_backend(GPUTarget(**self.metadata["target"]))
        self.context = ir.context()
        ir.load_dialects(self.context)
        self.backend.load_dialects(self.context)

    def read(self, ending: str) -> str:
        try:
            return Path(f"{self.stem}.{ending}").read_text(encoding="utf-8")
        except OSError as error:
            raise Refusal(f"Triton's cache has no {self.stem.name}.{ending}") from error

    def load(self, text: str) -> Any:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".mlir") as file:
            file.write(text)
            file.flush()
            module = self.ir.parse_mlir_module(file.name, self.context)
        module.context = self.context
        return module

    def parse(self, text: str, module: Any = None) -> Module:
        """The text gives the structure, and Triton the types."""
        types: list[list[str]] = []

        def note(op: Any) -> None:
            types.append([str(op.get_result(index).get_type()) for index in range(op.get_num_results())])

        (module or self.load(text)).walk(note)
        return Module(text, [it for it in types if it])

    def run(self, text: str, names: list[str], **changes: Any) -> tuple[Any, dict[str, Any]]:
        """Runs some stages, with the kernel's options but for `changes`. Gives their result and their metadata."""
        from triton.backends.compiler import Language

        options = {name: frozen(value) for name, value in self.metadata.items()} | changes
        # Triton would ask its ptxas, which the program may have replaced.
        options["ptx_version"] = int(
            re.findall(r"^\.version (\S+)", self.read("ptx"), re.MULTILINE)[0].replace(".", "")
        )
        stages: dict[str, Any] = {}
        self.backend.add_stages(stages, self.backend.parse_options(options), Language.TRITON)
        result, metadata = self.load(text), dict(self.metadata)
        for name in names:
            result = stages[name](result, metadata)
        return result, metadata
