# The convolutions' tests again, through cuDNN.

if(TARGET test_convolution_cuda AND TARGET tessel::cudnn)
    target_link_libraries(test_convolution_cuda PRIVATE tessel::cudnn)
    target_compile_definitions(test_convolution_cuda PRIVATE TESSEL_TEST_CUDNN)
    tessel_add_test(convolution/cudnn BACKEND cuda COMMAND test_convolution_cuda "~[large]~[.]"
        ENVIRONMENT TESSEL_TEST_USE_CUDNN=1)
elseif(TARGET test_convolution_cuda)
    message(STATUS "tessel: tests without those of cuDNN: cuDNN 9 was not found")
endif()
