#!/usr/bin/env bash
# VNN-COMP runs this once: install_tool.sh v1
set -euo pipefail
source "$(dirname "$0")/common.sh"

is_new_enough() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }

if ! is_new_enough "$python"; then
    for base in python3 python3.{14..11} ""; do
        is_new_enough "$base" && break
    done
    if [[ -z $base || -n ${PRESHRUNK_PYTHON:-} ]]; then
        echo "preshrunk needs Python 3.11 or later. Install it, or name one in PRESHRUNK_PYTHON." >&2
        exit 2
    fi
    "$base" -m venv --clear "$root/.venv"
fi
"$python" -m pip install --quiet --editable "$root"
"$python" -m compileall -q "$root/src"
load_verifier
