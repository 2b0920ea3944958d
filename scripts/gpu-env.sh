# shellcheck shell=bash
# What the scripts that need a GPU share. Leaves the built tools in $CUDAP_KIT and the fixtures in target/fixtures.
# Without a GPU it ends the script with status 77, which test runners read as "skipped".
if ! nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then
    echo "SKIPPED: this machine has no NVIDIA GPU, so nothing was run."
    exit 77
fi
if [ -z "${CUDAP_KIT:-}" ]; then
    CUDAP_KIT=target/kit
    scripts/gpu-kit "$CUDAP_KIT"
    PATH=${CUDAP_TOOLS:-$PWD/target/tools}/bin:$PATH
fi
CUDAP_KIT=$(cd "$CUDAP_KIT" && pwd)
export CUDAP_TOOLS=$CUDAP_KIT
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
fixtures/build target/fixtures
