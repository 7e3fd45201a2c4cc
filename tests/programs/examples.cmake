# The examples, as a user runs them. Those that compute check themselves against a plain loop.

set(model "${CMAKE_CURRENT_SOURCE_DIR}/data/fashion-mlp.safetensors")

foreach(backend cpu cuda)
    set(on BACKEND ${backend} COMMAND)
    tessel_add_test(sample ${on} sample_${backend} OUTPUT "^4$")
    tessel_add_test(dense_layer ${on} dense_layer_${backend} --repeats 1 OUTPUT "times as fast")
    tessel_add_test(classify ${on} classify_${backend} --model "${model}" OUTPUT "^accuracy 0.8777$")
    foreach(type f16 bf16)
        tessel_add_test(classify/${type} ${on} classify_${backend} --model "${model}"
            --dtype ${type} --limit 1000 --batch 96 OUTPUT "^accuracy 0.8[78]")
    endforeach()

    set(stars "${CMAKE_CURRENT_BINARY_DIR}/stars_${backend}.png")
    tessel_add_test(nbody ${on} nbody_${backend} --bodies 150 --steps 10 --picture "${stars}"
        OUTPUT "^double: .* energy drift .*e-0[5-9]$")
    tessel_add_test(image_filter ${on} image_filter_${backend} "${stars}" "${stars}.jpg")
    set_tests_properties(${backend}/nbody PROPERTIES FIXTURES_SETUP stars_${backend})
    set_tests_properties(${backend}/image_filter PROPERTIES FIXTURES_REQUIRED stars_${backend})
    tessel_add_test(kmeans ${on} kmeans_${backend} --points 2000
        --picture "${CMAKE_CURRENT_BINARY_DIR}/kmeans_${backend}.png" OUTPUT "^wrote ")
    tessel_add_test(transfer_cost ${on} transfer_cost_${backend} --elements 100001 OUTPUT "^pipelined")
endforeach()

# A simulated GPU is too slow for all the steps, so there the loss only has to fall.
set(curve --picture "${CMAKE_CURRENT_BINARY_DIR}/pinn")
tessel_add_test(pinn BACKEND cpu COMMAND pinn_cpu --steps 600 ${curve}_cpu.png OUTPUT "^largest error 0.00")
tessel_add_test(pinn BACKEND cuda COMMAND pinn_cuda --steps 30 --points 16 ${curve}_cuda.png
    OUTPUT "^30 steps .* residual 0.[0-3]")

tessel_add_test(classify/wrong-file BACKEND cpu STATUS 1 OUTPUT "Git LFS pointer"
    COMMAND classify_cpu --model "${CMAKE_CURRENT_SOURCE_DIR}/data/files/refused/pointer.safetensors")
tessel_add_test(classify/wrong-option BACKEND cpu STATUS 2 OUTPUT "f32, f16, bf16"
    COMMAND classify_cpu --model "${model}" --dtype fp7)
tessel_add_test(classify/no-gpu BACKEND cuda NO_LAUNCHER STATUS 1 OUTPUT "there is no GPU: "
    COMMAND classify_cuda --model "${model}" ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
