# Sourced by the three scripts, whose first argument is the version of VNN-COMP's interface.
if [[ ${1:-} != v1 ]]; then
    echo "The first argument must be v1, not '${1:-}'." >&2
    exit 2
fi

root=$(cd "$(dirname "$0")/.." && pwd)
python=${PRESHRUNK_PYTHON:-$root/.venv/bin/python}

# Compiles the kernels, unless they are already in the cache.
load_verifier() {
    "$python" -c 'from preshrunk.verifier.preparing import prepare; prepare(print)'
}
