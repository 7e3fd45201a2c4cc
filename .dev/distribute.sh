# shellcheck shell=bash
# Makes what users install tessel from, out of the working tree.

: "${root:?set root to the folder of the repository}"

# unpack_archive FOLDER: makes CPack's archive, and unpacks it there.
unpack_archive() {
    local build=$1.build
    cmake -S "$root" -B "$build" -DTESSEL_BUILD_TESTS=OFF -DTESSEL_BUILD_EXAMPLES=OFF > /dev/null
    cpack --config "$build/CPackConfig.cmake" -B "$build" > /dev/null
    mkdir "$1"
    tar -xf "$build"/tessel-*.tar.gz -C "$1" --strip-components 1
    rm -r "$build"
}

# snapshot_repository FOLDER: a new git repository, so that what is not yet committed is tried too.
snapshot_repository() {
    git init --quiet --initial-branch=main "$1"
    (cd "$root" && cp -r --parents CMakeLists.txt LICENSE README.md conanfile.py cmake docs include \
        tests/consumers "$1")
    git -C "$1" add .
    git -C "$1" -c user.name=ci -c user.email=ci@invalid commit --quiet -m Snapshot
}
