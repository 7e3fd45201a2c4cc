# Compiles several programs as one translation unit, for the quick build.
#
# nvcc parses the standard library three times for each file, which for a small program is most of
# its time. In a bundle, each program's source stands in a namespace of its own, and each executable
# is only a main() that calls into it.

# tessel_add_bundle(<name> <backend> <source>...)
#
# Adds the static library <name>_<backend>. Each source defines main(int, char**).
function(tessel_add_bundle name backend)
    set(includes "")
    set(programs "")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
    foreach(source IN LISTS ARGN)
        # The headers come first, so that they do not end up inside the namespace.
        cmake_path(ABSOLUTE_PATH source)
        cmake_path(GET source PARENT_PATH folder)
        file(STRINGS "${source}" lines REGEX "^#include ")
        foreach(line IN LISTS lines)
            string(REGEX REPLACE ".*\"(.*)\".*" "${folder}/\\1" beside "${line}")
            if(EXISTS "${beside}")
                set(line "#include \"${beside}\"")
            endif()
            list(APPEND includes "${line}\n")
        endforeach()

        _tessel_bundled_namespace(space "${source}")
        string(APPEND programs "namespace ${space} {\n"
            "#include \"${source}\" // NOLINT(bugprone-suspicious-include)\n}\n")
    endforeach()
    list(REMOVE_DUPLICATES includes)
    list(JOIN includes "" includes)

    set(bundle "${CMAKE_CURRENT_BINARY_DIR}/bundles/${name}_${backend}.cpp")
    file(CONFIGURE OUTPUT "${bundle}" CONTENT "@includes@@programs@" @ONLY)
    add_library(${name}_${backend} STATIC "${bundle}")
    tessel_link_compiled(${name}_${backend} ${backend})
    tessel_link_optional(${name}_${backend} ${backend})
    tessel_target_backend(${name}_${backend} ${backend})
    target_link_libraries(${name}_${backend} PRIVATE tessel_warnings)
endfunction()

# Adds the target <name>_<backend>, as tessel_add_program does, for a source of the bundle.
function(tessel_add_bundled_program name backend bundle source)
    cmake_path(ABSOLUTE_PATH source)
    _tessel_bundled_namespace(space "${source}")
    set(main "${CMAKE_CURRENT_BINARY_DIR}/bundles/${name}_main.cpp")
    file(CONFIGURE OUTPUT "${main}" @ONLY CONTENT [[
namespace @space@ { int main(int, char**); }
int main(int argc, char** argv) { return @space@::main(argc, argv); }
]])
    tessel_add_program(${name} ${backend} WITHOUT_KERNELS "${main}")
    target_link_libraries(${name}_${backend} PRIVATE ${bundle}_${backend})
endfunction()

function(_tessel_bundled_namespace result source)
    file(RELATIVE_PATH source "${PROJECT_SOURCE_DIR}" "${source}")
    string(MAKE_C_IDENTIFIER "${source}" space)
    set(${result} ${space} PARENT_SCOPE)
endfunction()
