# The example poisson, and sparse matrices against SciPy.

foreach(backend cpu cuda)
    set(poisson poisson_${backend} --height 32
        --picture "${CMAKE_CURRENT_BINARY_DIR}/poisson_${backend}.png")
    tessel_add_test(poisson BACKEND ${backend} COMMAND ${poisson} --grid 12 OUTPUT "^cg converged")
    tessel_add_test(poisson/file BACKEND ${backend} OUTPUT "^largest error .*e-(09|1.)$"
        COMMAND ${poisson} --solver gmres --matrix "${CMAKE_CURRENT_SOURCE_DIR}/data/sparse/drift.mtx")
endforeach()

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON OR CMAKE_CROSSCOMPILING OR TESSEL_SANITIZE OR NOT TESSEL_USE_COMPILED
    OR NOT TARGET tessel::zlib)
    return()
endif()

foreach(backend IN LISTS TESSEL_BACKENDS)
    tessel_add_program(sparse_calls ${backend} WITHOUT_KERNELS
        "${CMAKE_CURRENT_LIST_DIR}/sparse_calls.cpp")
    target_compile_options(sparse_calls_${backend} PRIVATE -O0)
    target_link_libraries(sparse_calls_${backend} PRIVATE tessel::zlib)
    tessel_add_test(sparse/scipy BACKEND ${backend} LAUNCH_LAST COMMAND "${TESSEL_PYTHON}" -B
        "${CMAKE_CURRENT_LIST_DIR}/sparse_peer.py" 40 $<TARGET_FILE:sparse_calls_${backend}>)
endforeach()
