# Turns nvcc's commands into ones that clangd understands. Run `cmake -B build` first.
CompileFlags:
  CompilationDatabase: build
---
If:
  PathMatch: .*\.cuh?
CompileFlags:
  Compiler: clang++
  Remove:
    - -forward-unknown-to-host-*
    - --generate-code*
    - -gencode*
    - -arch=*
    - -G
    - -lineinfo
    - -rdc=*
    - -ccbin=*
    - -Xcompiler*
    - -Xptxas*
    - --expt-*
    - --extended-lambda
    - --use_fast_math
    - -x
  Add:
    - -xcuda
    - --config=./clangd.cfg
    - --cuda-gpu-arch=sm_75
    - --no-cuda-version-check
    - -nocudalib
    - --cuda-host-only
    - -Wno-unknown-cuda-version
