# Fourier transforms against NumPy, SciPy, Whisper and FFTW, and the example spectrogram.

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON OR CMAKE_CROSSCOMPILING OR TESSEL_SANITIZE OR NOT TESSEL_USE_COMPILED)
    return()
endif()

foreach(backend IN LISTS TESSEL_BACKENDS)
    tessel_add_program(fft_calls ${backend} WITHOUT_KERNELS
        "${CMAKE_CURRENT_LIST_DIR}/fft_calls.cpp")
    target_compile_options(fft_calls_${backend} PRIVATE -O0)
    tessel_add_test(fft/numpy BACKEND ${backend} COMMAND "${TESSEL_PYTHON}" -B
        "${CMAKE_CURRENT_LIST_DIR}/fft_cases.py" 100 $<TARGET_FILE:fft_calls_${backend}>)
    tessel_add_test(spectrogram BACKEND ${backend} COMMAND "${TESSEL_PYTHON}" -B
        "${CMAKE_CURRENT_LIST_DIR}/spectrogram_files.py" $<TARGET_FILE:spectrogram_${backend}>)
endforeach()

find_path(fftw_folder fftw3.h NO_CACHE)
foreach(name fftw3 fftw3f fftw3l)
    find_library(${name}_path ${name} NO_CACHE)
endforeach()
if(cpu IN_LIST TESSEL_BACKENDS AND fftw_folder AND fftw3_path AND fftw3f_path AND fftw3l_path)
    tessel_add_program(fft_accuracy cpu WITHOUT_KERNELS "${CMAKE_CURRENT_LIST_DIR}/fft_accuracy.cpp")
    target_compile_options(fft_accuracy_cpu PRIVATE -O0)
    target_include_directories(fft_accuracy_cpu SYSTEM PRIVATE "${fftw_folder}")
    target_link_libraries(fft_accuracy_cpu PRIVATE
        "${fftw3_path}" "${fftw3f_path}" "${fftw3l_path}")
    tessel_add_test(fft/accuracy BACKEND cpu COMMAND fft_accuracy_cpu)
endif()
