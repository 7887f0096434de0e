# shellcheck shell=bash
# Installs what is missing, and says so. Sourced by the other scripts, from the project's root.

PYTHON_GIVEN=${PYTHON:-}
PYTHON=${PYTHON:-$PWD/.venv/bin/python}

install_system_packages() {
  local missing=() package sudo=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "ranksan: installing system packages: ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_build_packages() {
  install_system_packages g++ cmake ninja-build git pkg-config python3-venv python3-dev libcli11-dev \
    nlohmann-json3-dev libtomlplusplus-dev libxxhash-dev libfmt-dev libpugixml-dev libutfcpp-dev libdw-dev
}

# Into .venv only: a Python that the user named is theirs, and stays as it is.
install_python_packages() {
  local requirements=$1 stamp
  [[ -z $PYTHON_GIVEN ]] || return 0
  stamp=.venv/$(basename "$requirements")
  cmp -s "$requirements" "$stamp" && return 0
  echo "ranksan: installing into .venv: $(grep -v '^#' "$requirements" | xargs)"
  if [[ ! -x .venv/bin/uv ]]; then
    python3 -m venv .venv
    .venv/bin/pip install --quiet --disable-pip-version-check uv
  fi
  # Without bytecode, each first import of torch takes several times as long.
  .venv/bin/uv pip install --quiet --compile-bytecode --python .venv/bin/python -r "$requirements"
  cp "$requirements" "$stamp"
}
