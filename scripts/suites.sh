# shellcheck shell=bash
# What scripts/check-suites and scripts/time-suites share: fetching and building the public programs.

root=$PWD tools=${CUDAP_TOOLS:-$PWD/target/tools} jobs=${JOBS:-$(nproc)}
PATH=$tools/bin:$PATH

clone() {
    [ -d "$1" ] || git clone --quiet --depth 1 "${@:3}" "https://github.com/$2" "$1"
}

# Moves to $folder, and clones the suites unless they are there.
enter_suites() {
    mkdir -p "${folder:?}"/{built,logs}
    cd "$folder" || exit
    clone ScoR csl-iisc/ScoR
    clone HiRace JohnJacobsonIII/HiRace-Artifact-SC24
    clone cuda-samples NVIDIA/cuda-samples --branch v13.0
}

# Usage: each FUNCTION
# Calls the function with the words of each line of the input, several at once.
each() {
    local words pid pids=() status=0
    while read -ra words; do
        while [ "$(jobs -pr | wc -l)" -ge "$jobs" ]; do wait -n || true; done
        "$1" "${words[@]}" </dev/null &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid" || status=1; done
    return $status
}

# The number and the source of each code of scor or indigo. Indigo's codes that leave their arrays are left out.
codes() {
    case $1 in
    scor) find "$folder/ScoR/microbenchmarks/src" -name '*.cu' ;;
    indigo) find "$folder/HiRace/indigo/indigo_sources" -name '*.cu' ! -name '*boundsBug*' ;;
    esac | LC_ALL=C sort | nl -w 1 -s ' '
}

# One program with all codes of a suite, since starting CUDA takes far longer than a code. It runs those whose numbers are in
# $CODES. Each is in a namespace, by which the findings name it. With no arguments, Indigo's kernels get a graph with no nodes.
bundle() {
    local number source choices=
    printf '#include <%s>\n' cstdio cstdlib cuda.h sstream
    echo '#define cudaDeviceReset cudaDeviceSynchronize'
    while read -r number source; do
        printf 'namespace code_%d_ {\n#include "%s"\n}\n#undef NBLOCKS\n#undef TPERBLK\n' "$number" "$source"
        choices+="case $number: { namespace code = code_${number}_; RUN; break; } "
    done < <(codes "$1")
    case $1 in
    scor) echo '#define RUN code::main()' ;;
    indigo) echo '#define RUN if (count > 1) code::main(count, words); else code::test_kernel<<<1, 32>>>(0, 0, 0, 0, 0)' ;;
    esac
    cat <<END
int main(int count, char **words) {
    std::istringstream numbers(getenv("CODES"));
    for (int number; numbers >> number;) {
        srand(1);
        switch (number) { $choices }
        if (cudaDeviceSynchronize() || cudaGetLastError()) return 1;
        printf("ran code_%d_\n", number);
        fflush(stdout);
    }
}
END
}

# Usage: repeats COUNT
# A script for sed that sets how often the samples repeat their kernels.
repeats() {
    printf %s "s/\b(testIterations|nIter|numRuns|iCycles|iterations|iters_timing|NUM_ITERATIONS)( *)= [0-9]+;/\1\2= $1;/"
}

# Makes the samples' fixed sizes small.
smaller='s/= 64 \* 1048576;/= 32768;/; s/= 13 \* 1048576 \/ 2;/= 8192;/; s/(uint N +)= (4 \* )?1048576;/\1= 2048;/
s/(PARTIAL_HISTOGRAM256_COUNT) = 240/\1 = 6/; s/(size =|NUM_ELEMS +) 10000000/\1 4096/; s/N  = 1048576/N = 512/
s/arrSize = 1024 \* 100/arrSize = 4096/; s/arrayLength <= MAX_LARGE_ARRAY_SIZE; /arrayLength <= N; /
s/(image[WH] +=) 3072/\1 128/; s/(NUM_STEPS) 2048/\1 256/; s/(MAX_OPTIONS) 1024/\1 4/; s/(OPT_N|MEM_SIZE)( +=) [0-9]{7,}/\1\2 4096/
s/(log2Data +=) 23/\1 13/; s/(VECTOR_N =) 256/\1 4/; s/<<<(128|64), 256>>>/<<<4, 256>>>/'

# Usage: build PROGRAM debug|optimised|timed
# A timed sample is optimised, keeps its sizes, and is linked with fixtures/suites/stopwatch.cu.
build() {
    local name=${1#*/} out=built/$1-$2 inputs flags=(-lineinfo) edits runtime
    [ ! -e "$out" ] || return 0
    [ "$2" != debug ] || flags=(-G)
    mkdir -p "$out.sources"
    case $1 in
    scor | indigo)
        inputs=("$out.sources/$1.cu") flags+=(-I"$folder/HiRace/indigo/indigo_include")
        bundle "$1" >"${inputs[0]}"
        ;;
    cccl/*) inputs=("$root/fixtures/suites/$name.cu") ;;
    samples/*)
        find cuda-samples/Samples/*/"$name" -maxdepth 1 -regex '.*\.\(cu\|cpp\|h\|hpp\|cuh\)' -exec cp -t "$out.sources" {} +
        mapfile -t inputs < <(find "$folder/$out.sources" -name '*.cu' -o -name '*.cpp')
        flags+=(-Icuda-samples/Common -Xcompiler "-idirafter,$tools/cuda-12.4/targets/x86_64-linux/include")
        edits="$(repeats 1);$smaller"
        if [ "$2" = timed ]; then
            edits=$(repeats 3) inputs+=("$root/fixtures/suites/stopwatch.cu")
            flags+=(-O3 -Xlinker=--wrap={main,exit,__cudaLaunchKernel,cuda{LaunchCooperativeKernel,Malloc{,Managed,Host},Free{,Host},Memcpy{,Async},Memset}})
        fi
        sed -E -i "$edits" "$out.sources"/*
        ;;
    esac
    runtime=$(dirname "$(nvcc --dryrun -c -x cu /dev/null 2>&1 | sed -n 's/^#. _HERE_=//p')")/lib
    nvcc -ccbin g++ -w -std=c++17 -arch=sm_90 --no-compress -cudart=shared -Xlinker -rpath="$runtime:${runtime}64" \
        "${flags[@]}" "${inputs[@]}" -o "$out.new"
    mv "$out.new" "$out"
}
