# shellcheck shell=bash
# Takes the libraries that the CUDA toolkit lacks from NVIDIA's Python wheels, as PyTorch installs
# them. Wheels have no unversioned libfoo.so, so CMake is shown a folder of links.

# use_wheels FOLDER
use_wheels() {
    local links=$1 toolkit name library
    toolkit=$(dirname "$(dirname "$(readlink -f "$(command -v nvcc)")")")
    rm -rf "$links"
    mkdir -p "$links/include" "$links/lib"

    for name in cudart cublas cublasLt nccl cudnn; do
        [[ -z $(find -L "$toolkit"/lib* -maxdepth 1 -name "lib$name.so" 2> /dev/null) ]] || continue
        library=$(find_in_wheels "lib$name.so.*")
        [[ -n $library ]] || continue
        echo "using $library"
        ln -s "$library" "$links/lib/"
        ln -s "$library" "$links/lib/lib$name.so"
        # cuDNN opens its other parts at run time.
        find "${library%/*}" -name "lib${name}_*.so.*" -exec ln -sfn {} "$links/lib/" \;
        # Only this library's headers: the rest of a wheel's may not match nvcc.
        find "${library%/lib/*}/include" -maxdepth 1 -name "$name*" \
            -exec ln -sfn {} "$links/include/" \;
    done

    export CMAKE_PREFIX_PATH=$links${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
    export CPLUS_INCLUDE_PATH=$links/include${CPLUS_INCLUDE_PATH:+:$CPLUS_INCLUDE_PATH}
    export LD_LIBRARY_PATH=$links/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

find_in_wheels() {
    local folder
    python3 -c 'import nvidia; print(*nvidia.__path__, sep="\n")' 2> /dev/null |
        while read -r folder; do find "$folder" -name "$1"; done | sort | head -n 1 || true
}
