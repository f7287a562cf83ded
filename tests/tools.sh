# Source this to get what the tests use besides Rust: a Vulkan driver, `spirv-val` and `glslangValidator`.
# Without a GPU, and always in CI, the driver is lavapipe, which runs on the processor.

tools="${DREAMC_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/dreamc/tools}"

has_gpu() {
    [ "$(uname)" != Linux ] || compgen -G '/dev/dri/renderD*' >/dev/null || [ -e /dev/nvidia0 ]
}

has_vulkan_driver() {
    [ -n "${VK_DRIVER_FILES:-}" ] || compgen -G '/usr/share/vulkan/icd.d/*.json' >/dev/null
}

# conda-forge's lavapipe is recent: it has cooperative matrices, and runs loops of any length.
use_conda_forge() {
    if [ ! -e "$tools/used/glslangValidator" ]; then
        micromamba create --yes --quiet --prefix "$tools" --channel conda-forge \
            mesa-lavapipe libvulkan-loader spirv-tools vulkan-validation-layers glslang || return
        # Only these are put on the search paths, so that the rest of the prefix shadows nothing.
        mkdir -p "$tools/used"
        ln -sf "$tools"/lib/{libvulkan.so.1,libVkLayer_khronos_validation.so} "$tools"/bin/{spirv-val,glslang,glslangValidator} "$tools/used/"
    fi
    export PATH="$tools/used:$PATH"
    if [ -n "${CI:-}" ] || ! has_gpu; then
        export LD_LIBRARY_PATH="$tools/used${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        export VK_DRIVER_FILES="$tools/share/vulkan/icd.d/lvp_icd.$(uname -m).json"
        export VK_ADD_LAYER_PATH="$tools/share/vulkan/explicit_layer.d"
    fi
}

use_distribution() {
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    if command -v apt-get >/dev/null; then
        "${as_root[@]}" apt-get update -qq &&
            "${as_root[@]}" apt-get install -y -qq libvulkan1 mesa-vulkan-drivers spirv-tools glslang-tools
    elif command -v dnf >/dev/null; then
        "${as_root[@]}" dnf install -y vulkan-loader mesa-vulkan-drivers spirv-tools glslang
    elif command -v pacman >/dev/null; then
        "${as_root[@]}" pacman -S --needed --noconfirm vulkan-icd-loader vulkan-swrast spirv-tools glslang
    else
        false
    fi
}

if [ "$(uname)" = Linux ] && command -v micromamba >/dev/null && use_conda_forge; then
    :
elif ! has_gpu && ! has_vulkan_driver && ! use_distribution; then
    echo "No Vulkan driver could be installed. The tests will name what they leave out." >&2
fi
