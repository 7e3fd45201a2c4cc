# Upstream copies of what the tests, examples and benchmarks need, for systems that do not package
# them. They are kept in TESSEL_DEPS. Run as a script (cmake -P), this file gets them all.

set(upstream_Catch2 https://github.com/catchorg/Catch2 v2.13.10)
set(upstream_benchmark https://github.com/google/benchmark v1.9.1)
set(upstream_zlib https://github.com/madler/zlib v1.3.1)
set(upstream_stb https://github.com/nothings/stb master) # has no releases
set(upstream_nlohmann_json https://github.com/nlohmann/json v3.11.3)
set(upstream_pcre2 https://github.com/PCRE2Project/pcre2 pcre2-10.44)
set(upstream_utf8proc https://github.com/JuliaStrings/utf8proc v2.9.0)

set(fashion_mnist_url https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion)
set(fashion_mnist_files # with the checksums that their authors publish
    t10k-images-idx3-ubyte.gz=bef4ecab320f06d8554ea6380940ec79
    t10k-labels-idx1-ubyte.gz=bb300cfdad3c16e7a12a480ee83cd310
    train-images-idx3-ubyte.gz=8d4fb7e6c68d591d4c3dfef9ec88bf0d
    train-labels-idx1-ubyte.gz=25c81989df183df01b3e8a0aad5dffbe)

function(tessel_download_source name)
    set(folder "${TESSEL_DEPS}/src/${name}")
    if(EXISTS "${folder}")
        return()
    endif()
    list(POP_FRONT upstream_${name} url tag)
    message(NOTICE "tessel: downloading ${url} (${tag}) into ${folder}")
    execute_process(
        COMMAND git -c advice.detachedHead=false clone -q --depth 1 -b ${tag} ${url} "${folder}"
        COMMAND_ERROR_IS_FATAL ANY)
    file(REMOVE_RECURSE "${folder}/.git" "${folder}/tests") # keeps a staged folder small
endfunction()

function(tessel_download_data)
    foreach(entry IN LISTS fashion_mnist_files)
        string(REPLACE "=" ";" entry "${entry}")
        list(POP_FRONT entry name md5)
        set(path "${TESSEL_DEPS}/fashion-mnist/${name}")
        if(NOT EXISTS "${path}")
            message(NOTICE "tessel: downloading ${fashion_mnist_url}/${name}")
            file(DOWNLOAD "${fashion_mnist_url}/${name}" "${path}.part" TLS_VERIFY ON STATUS status)
            file(MD5 "${path}.part" received)
            if(NOT received STREQUAL md5)
                message(FATAL_ERROR "${name} did not arrive whole (${status})")
            endif()
            file(RENAME "${path}.part" "${path}")
        endif()
    endforeach()
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
    foreach(name Catch2 benchmark zlib stb nlohmann_json pcre2 utf8proc)
        tessel_download_source(${name})
    endforeach()
    tessel_download_data()
endif()
