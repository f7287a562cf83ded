#!/bin/bash
# build.sh OUT: compiles the peers and their timer into OUT, for ../run.py --peers OUT.
# Needs a C compiler, Vulkan's headers (under $VULKAN_SDK, if they are not the system's), and a
# Python that has PyPI's slangpy ($PYTHON, by default python3).
set -e
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?usage: build.sh OUT}" && cd "$1"
slang() { "${PYTHON:-python3}" "$here/slangc.py" "$here/$1.slang" "$2" "$3.spv" "${@:4}"; }
cc -O2 ${VULKAN_SDK:+-I"$VULKAN_SDK/include"} "$here/vkrun.c" -o vkrun -l:libvulkan.so.1
for entry in plain tuned; do slang fit $entry fit_$entry; done
slang pendulum primal pendulum_primal -DMAX_STEPS=64
for threads in 32 256; do
  slang mlp evaluate mlp_small_$threads -DIN=16 -DWIDTH=32 -DHIDDEN=1 -DOUT=4 -DLAYOUT=InferencingOptimal -DTHREADS=$threads
done
slang mlp evaluate mlp_wide -DIN=32 -DWIDTH=64 -DHIDDEN=3 -DOUT=16 -DLAYOUT=InferencingOptimal -DTHREADS=32
