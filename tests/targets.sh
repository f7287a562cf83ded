# Source this to get what checks the code for other targets: Slang for HLSL and, in CI, Chromium for WGSL.

slangpy_version=0.43.1
slang_tools="${DREAMC_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/dreamc/tools}-slangpy-$slangpy_version"

install_slang() {
    [ ! -e "$slang_tools/complete" ] || return 0
    python3 -m venv "$slang_tools" &&
        "$slang_tools/bin/pip" install --quiet --disable-pip-version-check --no-deps --no-compile "slangpy==$slangpy_version" &&
        touch "$slang_tools/complete"
}

install_chromium() {
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium >/dev/null
}

if [ -n "${DREAM_SLANG_PYTHON:-}" ]; then
    :
elif install_slang; then
    export DREAM_SLANG_PYTHON="$slang_tools/bin/python"
else
    echo "Slang could not be installed. The tests will name what they leave out." >&2
fi

# A browser is too much to put on someone's own machine unasked.
if [ -n "${CI:-}" ] && [ -z "${CHROMIUM:-}" ] && ! command -v chromium >/dev/null; then
    install_chromium
fi
