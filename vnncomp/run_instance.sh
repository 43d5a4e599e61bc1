#!/usr/bin/env bash
# VNN-COMP times this: run_instance.sh v1 CATEGORY ONNX VNNLIB RESULT_FILE TIMEOUT [OPTIONS OF verify]
set -euo pipefail
source "$(dirname "$0")/common.sh"

exec "$python" -m preshrunk verify "$3" "$4" --result-file "$5" --timeout "$6" "${@:7}"
