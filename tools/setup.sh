# What ./dev installs and builds. It sets $root and then sources this file.

# Outside the checkout, so that fresh clones reuse the Python environment and compiled objects.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tilewave
venv=$cache/venv-$(sha256sum <"$root/tools/requirements.txt" | cut -c1-12)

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
  "$venv/bin/pip" install -q uv
  "$venv/bin/uv" pip install -q --native-tls --no-cache --python "$venv/bin/python" \
    -r "$root/tools/requirements.txt" || "$venv/bin/pip" install -q -r "$root/tools/requirements.txt"
  touch "$venv/complete"
}

# build FOLDER TARGETS [CMAKE_FLAG...]
build() {
  local folder=$root/build/$1 targets log
  read -ra targets <<<"$2"
  shift 2
  need_packages g++ cmake ninja-build ccache libcli11-dev libfmt-dev nlohmann-json3-dev libgtest-dev
  local -x CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
  local flags=(-G Ninja -DTILEWAVE_BUILD_TESTS=ON "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG"
    "-DCMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache || true)" "$@")
  if [[ $(cat "$folder/flags" 2>/dev/null) != "$root ${flags[*]}" ]]; then
    rm -f "$folder/CMakeCache.txt"
    log=$(cmake -S "$root" -B "$folder" "${flags[@]}") || { echo "$log"; return 1; }
    echo "$root ${flags[*]}" >"$folder/flags"
  fi
  ninja -C "$folder" "${targets[@]}" | sed -u '/^ninja: \(Entering\|no work\)/d'
}

# Builds the targets, and puts the command and the Python package on this shell's paths.
prepare() {
  quietly need_python
  quietly build release "$*"
  local link=$root/python/tilewave/libtilewave.so
  [[ -L $link ]] || ln -sfn ../../build/release/lib/libtilewave.so "$link"
  export PATH=$root/build/release/bin:$venv/bin:$PATH
  export PYTHONPATH=$root/python${PYTHONPATH:+:$PYTHONPATH}
}
