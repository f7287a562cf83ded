# Source this to get NVRTC, with which the tests compile CUDA kernels. It needs no GPU.

nvrtc_version=13.5.79
nvrtc_tools="${DREAMC_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/dreamc/tools}-nvrtc-$nvrtc_version"

install_nvrtc() {
    [ ! -e "$nvrtc_tools/complete" ] || return 0
    python3 -m venv "$nvrtc_tools" &&
        "$nvrtc_tools/bin/pip" install --quiet --disable-pip-version-check "nvidia-cuda-nvrtc==$nvrtc_version" &&
        touch "$nvrtc_tools/complete"
}

if [ -n "${DREAM_NVRTC:-}" ]; then
    :
elif [ "$(uname)" = Linux ] && install_nvrtc; then
    DREAM_NVRTC=$(echo "$nvrtc_tools"/lib/python*/site-packages/nvidia/cu13/lib)
    export DREAM_NVRTC
else
    echo "NVRTC could not be installed. The tests will name what they leave out." >&2
fi
