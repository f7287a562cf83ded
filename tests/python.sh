# Source this to get `$DREAM_PYTHON`, an interpreter with what the Python package's tests use.

python_packages=(numpy==2.4.6 onnx==1.24.0 pytest==9.2.0 torch==2.16.0 jax==0.10.2)
python_tools="${DREAMC_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/dreamc/tools}-python"

if [ -z "${DREAM_PYTHON:-}" ]; then
    if [ "$(cat "$python_tools/complete" 2>/dev/null)" != "${python_packages[*]}" ]; then
        python3 -m venv "$python_tools"
        "$python_tools/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir --no-compile "${python_packages[@]}"
        echo "${python_packages[*]}" > "$python_tools/complete"
    fi
    export DREAM_PYTHON=$python_tools/bin/python
fi
