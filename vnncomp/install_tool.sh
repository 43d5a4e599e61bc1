#!/usr/bin/env bash
# VNN-COMP runs this once: install_tool.sh v1
set -euo pipefail
source "$(dirname "$0")/common.sh"

[[ -x $python ]] || python3 -m venv "$root/.venv"
"$python" -m pip install --quiet --editable "$root"
"$python" -m compileall -q "$root/src"
load_verifier
