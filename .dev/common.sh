# shellcheck shell=bash
# What dev and .ci/run share. Whatever is not the result of a command goes to stderr.

: "${root:?set root to the folder of the repository}"
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc 2> /dev/null || getconf _NPROCESSORS_ONLN)}

say() { echo "dev: $*" >&2; }

fail() {
    say "$@"
    exit 2
}

# Tests run in other folders, so a launcher given by a relative path is made absolute.
read -ra launcher <<< "${TESSEL_GPU_LAUNCHER:-}"
if [[ -n ${launcher[0]:-} ]]; then
    command -v "${launcher[0]}" > /dev/null || fail "TESSEL_GPU_LAUNCHER: no program ${launcher[0]}"
    [[ ${launcher[0]} != [!/]*/* ]] || launcher[0]=$PWD/${launcher[0]}
    export TESSEL_GPU_LAUNCHER=${launcher[*]}
fi

behind_launcher() { env ${launcher[@]+"${launcher[@]}"} "$@"; }

is_simulated() { [[ $(behind_launcher printenv GPUSIM) == 1 ]]; }

# configure PRESET [CMAKE ARGS...]
configure() {
    # The variable counts only for a new build folder, where -G would clash with an existing one.
    if command -v ninja > /dev/null; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
    cmake -S "$root" --preset "$@" > /dev/null
}

# build PRESET [CMAKE --build ARGS...]
build() { cmake --build "$root/build/$1" --parallel "$jobs" "${@:2}" >&2; }

builds_cuda() { grep -q '^TESSEL_BACKENDS:.*cuda' "$root/build/$1/CMakeCache.txt"; }

data_folder() { sed -n 's/^TESSEL_DEFAULT_DATA:PATH=//p' "$root/build/$1/CMakeCache.txt"; }

has_gpu() {
    builds_cuda "$1" || return 1
    build "$1" --target gpu_probe || fail "the program that looks for a GPU did not build"
    behind_launcher "$root/build/$1/gpu_probe" &> /dev/null
}

list_examples() {
    find "$root/examples" -maxdepth 2 -name '*.cpp' ! -path '*/examples/common/*' |
        sed -E 's|.*/examples/([^/.]*).*|\1|' | sort -u | xargs
}

# step NAME COMMAND...: runs and times a command, and goes on if it fails.
summary='' failed_steps=0
step() {
    local name=$1 start=$SECONDS result=ok
    printf '\n==== %s\n' "$name"
    # Not `if` or `||`, either of which would switch off -e inside the step.
    set +e
    (
        set -e
        "${@:2}"
    )
    case $? in
        0) ;;
        77) result=skipped ;;
        *) result=FAILED failed_steps=$((failed_steps + 1)) ;;
    esac
    set -e
    summary+=$(printf '%-24s %-8s %5d s' "$name" "$result" $((SECONDS - start)))$'\n'
    printf '==== %s: %s, %d s\n' "$name" "$result" $((SECONDS - start))
}

skip_step() {
    echo "skipped: $*"
    exit 77
}

# Prints every step's result and time, and fails if one failed.
summarize_steps() {
    printf '\n%s%-33s %5d s\n' "$summary" total "$SECONDS"
    ((failed_steps == 0))
}
