#!/usr/bin/env bash
# VNN-COMP runs this before each instance, off the clock: prepare_instance.sh v1 CATEGORY ONNX VNNLIB
set -euo pipefail
source "$(dirname "$0")/common.sh"

load_verifier
