# What needs conda-forge: the builds for other systems, the wheels, and oneDNN.
# ./dev sources it after setup.sh.

# A compiler for glibc 2.28, and the command's header-only libraries apart from this system's.
toolchain_packages=(gxx_linux-64=13 sysroot_linux-64=2.28 cli11 fmt=10 nlohmann_json)
# Wine lacks the SQLite that Windows has.
windows_packages=(python=3.10 libsqlite llvm-openmp)

# The benchmark's second peer. With OpenMP, it shares PyTorch's threads.
onednn_package='onednn=3.*=omp*'

prefix_for() { echo "$cache/conda-$(sha256sum <<<"$*" | cut -c1-12)"; }
toolchain=$(prefix_for "${toolchain_packages[@]}")
windows_prefix=$(prefix_for "${windows_packages[@]}")

can_cross_build() { [[ $(uname -m) == x86_64 ]] && command -v micromamba >/dev/null; }
cross_build_needs="an x86-64 machine with micromamba (mamba.readthedocs.io)"

# need_prefix FOLDER PLATFORM PACKAGE...
need_prefix() {
  [[ ! -e $1/complete ]] || return 0
  step "Installing ${*:3} for $2"
  rm -rf "$1"
  micromamba create -q -y --override-channels -c conda-forge -p "$1" --platform "$2" "${@:3}"
  touch "$1/complete"
}

use_onednn() {
  can_cross_build || { step "Not timing oneDNN, which needs $cross_build_needs"; return; }
  local prefix
  prefix=$(prefix_for "$onednn_package")
  quietly need_prefix "$prefix" linux-64 "$onednn_package"
  # It needs a newer C++ library than the one that PyTorch would load first.
  export ONEDNN_LIBRARY=$prefix/lib/libdnnl.so.3 LD_PRELOAD=$prefix/lib/libstdc++.so.6
}

need_cross_tools() {
  need_prefix "$toolchain" linux-64 "${toolchain_packages[@]}"
  need_prefix "$windows_prefix" win-64 "${windows_packages[@]}"
  rm -rf "${windows_prefix:?}/lib"  # It holds only pip, and Wine would take it for Lib.
  local site=$windows_prefix/Lib/site-packages
  [[ -e $site/numpy ]] || pip install -q --platform win_amd64 --python-version 3.10 \
    --only-binary=:all: --target "$site" numpy
  need_packages g++-mingw-w64-x86-64-posix googletest wine wine64
  need_gpu_compiler
  [[ -e $cache/wine/system.reg ]] || with_wine winecfg -v win10
}

# with_wine CMD... A program that CMD starts with `wine` gets a Windows of its own.
with_wine() {
  local -x WINEPREFIX=$cache/wine WINEDEBUG=-all WINDOWS_PREFIX=$windows_prefix LC_ALL=C.UTF-8
  # No dialog offers Mono or Gecko, and NumPy gets Python's C runtime, since Wine's is incomplete.
  local -x WINEDLLOVERRIDES='mscoree=;mshtml=;ucrtbase=n,b'
  "$@"
}

windows_flags=("-DCMAKE_TOOLCHAIN_FILE=$root/cmake/Windows.cmake" "-DCMAKE_FIND_ROOT_PATH=$toolchain")

build_for_windows() {
  need_cross_tools
  build windows all "${windows_flags[@]}" -DTILEWAVE_GPU_TARGETS=gfx1151
  cp -u "$windows_prefix/Library/bin/sqlite3.dll" "$root/build/windows/bin"
}

# build_wheel SYSTEM CMAKE_FLAG... Leaves it alone in build/wheel-SYSTEM/made.
build_wheel() {
  local folder=$root/build/wheel-$1
  step "Building the wheel for $1"
  shift
  local -x CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
  rm -rf "$folder/made"
  local flags=("$release_flags" -DCMAKE_CXX_COMPILER_LAUNCHER=ccache "$@")
  python -m build --wheel --no-isolation --outdir "$folder/made" "-Cbuild-dir=$folder" \
    "${flags[@]/#-D/-Ccmake.define.}" "$root"
}

# remove_run_paths WHEEL_FOLDER. conda's compiler writes its own folder into all that it links.
remove_run_paths() {
  wheel unpack --dest "$1/open" "$1"/*.whl
  patchelf --remove-rpath "$1"/open/*/tilewave/{libtilewave.so,tilewave}
  wheel pack --dest-dir "$1" "$1"/open/*
  rm -r "$1/open"
}

# build_wheels [GPU_TARGET...]
build_wheels() {
  local dist=$root/dist targets
  targets=-DTILEWAVE_GPU_TARGETS=$(IFS=';' && echo "${*:-all}")
  need_cross_tools
  rm -f "$dist"/{tilewave,xformers,transformer_engine}-*

  build_wheel linux "$targets" "-DCMAKE_PREFIX_PATH=$toolchain" \
    "-DCMAKE_C_COMPILER=$toolchain/bin/x86_64-conda-linux-gnu-gcc" \
    "-DCMAKE_CXX_COMPILER=$toolchain/bin/x86_64-conda-linux-gnu-g++" \
    "-DCMAKE_"{SHARED,EXE}"_LINKER_FLAGS=-static-libstdc++ -static-libgcc"
  remove_run_paths build/wheel-linux/made
  auditwheel repair --plat manylinux_2_28_x86_64 --only-plat -w "$dist" build/wheel-linux/made/*

  build_wheel windows "$targets" "${windows_flags[@]}"
  wheel tags --remove --platform-tag win_amd64 build/wheel-windows/made/*
  mv build/wheel-windows/made/* "$dist"

  python -m build --sdist --no-isolation --outdir "$dist" "$root"
  python -m build --wheel --no-isolation --outdir "$dist" "$root/compat/xformers"
  python -m build --wheel --no-isolation --outdir "$dist" "$root/compat/transformer_engine"
}
