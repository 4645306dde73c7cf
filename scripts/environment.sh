# Sourced by the scripts beside it: enters the checkout and its virtual environment, made if absent.
# PYTHON names the interpreter to make it with, and VENV its folder.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
if [ ! -x "${VENV:=.venv}/bin/pip" ]; then
    "${PYTHON:-python3}" -m venv "$VENV"
fi
source "$VENV/bin/activate"

step() { echo "== $* (at $SECONDS s)" >&2; "$@"; }
