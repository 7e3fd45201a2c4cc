# shellcheck shell=bash
# Gets what a fresh machine lacks from Debian's packages. What cannot be had that way, CMake
# downloads from upstream (cmake/Downloads.cmake).

: "${root:?set root to the folder of the repository}"
libraries=(catch2 zlib1g-dev libstb-dev nlohmann-json3-dev libpcre2-dev libutf8proc-dev
    dataset-fashion-mnist)
# shellcheck disable=SC2034 # for the scripts that source this one
mpi_packages=(libopenmpi-dev openmpi-bin)

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2> /dev/null) == installed ]]; }

is_offered() { [[ -n $(apt-cache madison "$1" 2> /dev/null) ]]; }

apt_get() {
    local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@")
    ((EUID == 0)) || command=(sudo "${command[@]}")
    "${command[@]}" > /dev/null
}

can_be_root() { ((EUID == 0)) || sudo -n true || { [[ -t 0 ]] && sudo -v; }; }

# Installs those of the packages that are missing and that this system offers.
install_packages() {
    local package missing=() offered=()
    for package; do is_installed "$package" || missing+=("$package"); done
    if ((${#missing[@]} == 0)) || ! command -v apt-get > /dev/null; then return 0; fi

    say "these packages are missing: ${missing[*]}"
    if ! can_be_root 2> /dev/null; then
        say "installing them needs root; going on without"
        return 0
    fi
    apt_get update || say "the lists of packages could not be updated"
    for package in "${missing[@]}"; do
        if is_offered "$package"; then offered+=("$package"); fi
    done
    ((${#offered[@]} > 0)) || return 0
    say "installing ${offered[*]}"
    apt_get install -y --no-install-recommends "${offered[@]}"
}

# install_dependencies [FURTHER LIBRARIES...]
install_dependencies() {
    command -v cmake > /dev/null || install_packages cmake
    command -v "${CXX:-c++}" > /dev/null || install_packages g++
    command -v ninja > /dev/null || command -v make > /dev/null || install_packages ninja-build
    command -v cmake > /dev/null || fail "install CMake 3.25 or later"

    # .deps holds whatever was staged, or downloaded because no package had it.
    [[ -d $root/.deps ]] || install_packages "${libraries[@]}" "$@"
}

stage_dependencies() {
    local deps=$root/.deps
    if is_offered dataset-fashion-mnist; then
        local benchmark_runtime archives archive
        benchmark_runtime=$(apt-cache depends libbenchmark-dev | grep -Eom1 'libbenchmark[0-9]\S*')
        local packages=("${libraries[@]}" libbenchmark-dev "$benchmark_runtime")
        say "unpacking ${packages[*]}"
        archives=$(mktemp -d)
        (cd "$archives" && apt-get -qq -o APT::Sandbox::User=root download "${packages[@]}")
        mkdir -p "$deps"
        for archive in "$archives"/*.deb; do dpkg-deb -x "$archive" "$deps"; done
        rm -r "$archives" "$deps/usr/share/doc"
        # Links to libraries that are not staged: without libz.so, CMake takes libz.a.
        find "$deps" -type l \( -lname '/*' -o -xtype l \) -delete
    else
        cmake -D "TESSEL_DEPS=$deps" -P "$root/cmake/Downloads.cmake"
    fi
    say "staged $(du -sm "$deps" | cut -f1) MB in $deps"
}
