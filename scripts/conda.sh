# shellcheck shell=bash
# Installs packages of conda-forge in a folder of their own under $tools, unless they are there.
# Usage: conda_install FOLDER PACKAGE...
conda_install() {
    local name=$1 conda
    shift
    [ "$(cat "${tools:?}/$name/.complete" 2>/dev/null)" = "$*" ] && return
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "The tests take $name from conda-forge. Install micromamba, mamba or conda." >&2
        exit 1
    fi
    echo "installing $name"
    rm -rf "${tools:?}/$name"
    "$conda" create --yes --quiet --prefix "$tools/$name" --channel conda-forge "$@" >/dev/null
    echo "$*" >"$tools/$name/.complete"
}
