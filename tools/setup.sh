# What ./dev installs and builds. It sets $root and then sources this file.

# Outside the checkout, so that fresh clones reuse the Python environment and compiled objects.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tilewave
venv=$cache/venv-$(sha256sum <"$root/tools/requirements.txt" | cut -c1-12)
release_flags="-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG"

step() { printf '== %s\n' "$*" >&2; }

# Leaves standard input and output to the user's command, and lets one ./dev work at a time.
quietly() {
  mkdir -p "$cache"
  (
    flock 9
    "$@" 9>&-
  ) </dev/null >&2 9>"$cache/lock"
}

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]; }

apt_get() {
  local sudo=()
  [[ $EUID == 0 ]] || sudo=(sudo)
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@"
}

# Elsewhere than on Debian and Ubuntu, CMake names whatever is missing.
need_packages() {
  command -v dpkg-query >/dev/null || return 0
  local package missing=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0
  step "Installing ${missing[*]}"
  apt_get update || step "Some package lists did not update"
  apt_get install -y --no-install-recommends "${missing[@]}" >/dev/null
}

need_python() {
  [[ ! -e $venv/complete ]] || return 0
  need_packages python3-venv ca-certificates
  step "Installing the Python environment, with PyTorch, in $venv"
  "$(PATH=/usr/bin:$PATH command -v python3)" -m venv --clear "$venv"
  # uv is several times faster, but does not read pip's configuration, which may name a mirror.
  # Its flags change between versions.
  local wanted=(-q -r "$root/tools/requirements.txt")
  {
    "$venv/bin/pip" install -q 'uv~=0.14.0' &&
      "$venv/bin/uv" pip install --system-certs --no-cache --python "$venv/bin/python" "${wanted[@]}"
  } || "$venv/bin/pip" install "${wanted[@]}"
  touch "$venv/complete"
}

# Apart from the rest, since only the full tests drive a browser.
need_browser() {
  need_packages chromium fonts-dejavu-core
  "$venv/bin/python" -c 'import playwright' 2>/dev/null || "$venv/bin/pip" install -q playwright
}

# The targets of this machine's GPUs, from the kernel's drivers, so that no runtime is needed.
present_gpus() {
  local version
  while read -r _ version; do
    ((version == 0)) ||
      printf 'gfx%d%x%x\n' $((version / 10000)) $((version / 100 % 100)) $((version % 100))
  done < <(grep -hs '^gfx_target_version' /sys/class/kfd/kfd/topology/nodes/*/properties)
  [[ ! -e /dev/nvidiactl ]] || echo sm_80
}

# Takes the newest clang on offer, unless ROCm's is there. With none, the build is CPU-only.
need_gpu_compiler() {
  command -v dpkg-query >/dev/null || return 0
  [[ ! -x ${ROCM_PATH:-/opt/rocm}/llvm/bin/amdclang++ ]] || return 0
  local version versions=(22 21 20 19)
  for version in "${versions[@]}"; do
    if is_installed "clang-$version" && is_installed "lld-$version"; then
      need_packages "llvm-$version"
      return
    fi
  done
  apt_get update || true
  for version in "${versions[@]}"; do
    if [[ $(LC_ALL=C apt-cache policy "clang-$version") == *Candidate:\ [0-9]* ]]; then
      need_packages "clang-$version" "lld-$version" "llvm-$version"
      return
    fi
  done
}

# build FOLDER TARGETS [CMAKE_FLAG...]
build() {
  local folder=$root/build/$1 targets log
  read -ra targets <<<"$2"
  shift 2
  need_packages g++ cmake ninja-build ccache libcli11-dev libfmt-dev nlohmann-json3-dev \
    libgtest-dev libsqlite3-0
  local -x CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
  local flags=(-G Ninja -DTILEWAVE_BUILD_TESTS=ON "$release_flags"
    "-DCMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache || true)" -DTILEWAVE_GPU_TARGETS= "$@")
  if [[ $(cat "$folder/flags" 2>/dev/null) != "$root ${flags[*]}" ]]; then
    rm -f "$folder/CMakeCache.txt"
    log=$(cmake -S "$root" -B "$folder" "${flags[@]}") || { echo "$log"; return 1; }
    echo "$root ${flags[*]}" >"$folder/flags"
  fi
  ninja -C "$folder" "${targets[@]}" | sed -u '/^ninja: \(Entering\|no work\)/d; /Re-checking globbed/d'
}

# build_release TARGETS [GPU_TARGET...]
# GPU targets add up, so that one command never takes away code that a running one needs.
build_release() {
  local targets=$1 list=$root/build/release/gpu-targets gpus
  shift
  mkdir -p "${list%/*}"
  # The driver compiles sm_80's PTX for any later NVIDIA GPU.
  gpus=$({ cat "$list" 2>/dev/null; present_gpus; printf '%s\n' "$@"; } |
    sed '/^$/d; s/^sm_.*/sm_80/' | sort -u)
  [[ -z $gpus ]] || need_gpu_compiler
  echo "$gpus" >"$list"
  build release "$targets" "-DTILEWAVE_GPU_TARGETS=${gpus//$'\n'/;}" \
    "-DTILEWAVE_EMULATE_AVX512=${emulate_avx512:-OFF}"
}

# PyTorch finds our entry point, and other libraries find those in compat, through their metadata.
write_metadata() {
  local folder=$root/build/python version name
  mkdir -p "$folder"/{tilewave,xformers,transformer_engine}.dist-info
  version=$(sed -nE 's/^#define TW_VERSION_\w+ ([0-9]+)$/\1/p' "$root/include/tilewave/tilewave.h")
  write_if_changed "$folder/tilewave.dist-info/METADATA" "Name: tilewave" "Version: ${version//$'\n'/.}"
  write_if_changed "$folder/tilewave.dist-info/entry_points.txt" "[torch.backends]" \
    "$(grep '^tilewave = .*autoload' "$root/pyproject.toml" | tr -d '"')"
  for name in xformers transformer_engine; do
    write_if_changed "$folder/$name.dist-info/METADATA" "Name: $name" \
      "Version: $(grep -o '[0-9.]*+tilewave' "$root/compat/$name/$name/version.py")"
  done
}

# write_if_changed FILE LINE... A running program may be reading the file.
write_if_changed() {
  [[ $(cat "$1" 2>/dev/null) == "$(printf '%s\n' "${@:2}")" ]] || printf '%s\n' "${@:2}" >"$1"
}

# Takes the arguments of build_release, and puts the command and the packages on this shell's paths.
prepare() {
  quietly need_python
  quietly build_release "$@"
  quietly write_metadata
  local link=$root/python/tilewave/libtilewave.so
  [[ -L $link ]] || ln -sfn ../../build/release/lib/libtilewave.so "$link"
  export PATH=$root/build/release/bin:$venv/bin:$PATH
  local compat=$root/compat/xformers:$root/compat/transformer_engine
  export PYTHONPATH=$root/python:$compat:$root/build/python${PYTHONPATH:+:$PYTHONPATH}
}

# emulated ARCHITECTURES CMD...
emulated() {
  local runtime=hip
  [[ $1 != sm_* ]] || runtime=cuda
  local -x EMULATED_GPU=$1
  local -x LD_LIBRARY_PATH=$root/build/release/emulator/$runtime${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  shift
  "$@"
}
