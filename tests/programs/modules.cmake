# Modules against PyTorch's, on new random cases, and ResNet-18 against timm's.

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON OR CMAKE_CROSSCOMPILING OR NOT TARGET test_modules_cpu)
    return()
endif()

foreach(name layers resnet)
    tessel_add_test(modules/pytorch/${name} BACKEND cpu COMMAND "${TESSEL_PYTHON}" -B
        "${CMAKE_CURRENT_LIST_DIR}/modules.py" ${name} $<TARGET_FILE:test_modules_cpu>)
endforeach()
