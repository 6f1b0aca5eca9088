# Sourced by the other scripts: `prepare EXTRAS` installs this clone into a venv and activates it.
# PYTHON picks the interpreter, VENV the folder, and PINS adds requirements such as "numpy==2.0.*".
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cuda_extra() {
    local driver
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || return 0
    if ((${driver%%.*} >= 580)); then echo cuda13; else echo cuda12; fi
}

prepare() {
    local venv=${VENV:-.venv} extras pins state
    extras=$(echo "$@" $(cuda_extra) | tr ' ' ,)
    read -ra pins <<<"${PINS:-}"
    [[ -x $venv/bin/pip ]] || "${PYTHON:-python3}" -m venv "$venv"
    export PATH="$(cd "$venv" && pwd)/bin:$PATH"
    state="$extras ${PINS:-} $(cat pyproject.toml setup.py blasshim/_gate.pyx | cksum)"
    if ! grep -qsxF "$state" "$venv/installed" || ! python -c 'import blasshim' 2>/dev/null; then
        echo "Installing blasshim${extras:+[$extras]} into $venv" >&2
        pip install --quiet --editable ".${extras:+[$extras]}" "${pins[@]}" >&2
        echo "$state" >>"$venv/installed"
    fi
}
