# An example is NAME.cpp or NAME/*.cpp, and is built for each back end.

file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp */*.cpp)
list(TRANSFORM sources REPLACE "(/.*|\\.cpp)$" "" OUTPUT_VARIABLE examples)
list(REMOVE_DUPLICATES examples)
list(REMOVE_ITEM examples common)

add_compile_options("${TESSEL_QUICK_FLAGS}")

add_library(example_support INTERFACE)
target_include_directories(example_support INTERFACE .)
target_include_directories(example_support SYSTEM INTERFACE "${TESSEL_STB_INCLUDE}")
target_compile_definitions(example_support INTERFACE
    TESSEL_DEFAULT_DATA="${TESSEL_DEFAULT_DATA}"
    TESSEL_DEFAULT_MODEL="${PROJECT_SOURCE_DIR}/tests/data/fashion-mlp.safetensors")
target_link_libraries(example_support INTERFACE tessel::zlib)

if(TARGET tessel::text)
    set(generate_libraries tessel::text)
    set(finetune_chat_libraries tessel::text)
else()
    message(STATUS "tessel: examples without those of text: PCRE2 or utf8proc was not found")
    list(REMOVE_ITEM examples embed finetune_chat generate tokenize)
endif()

# The planner has no kernels but for its probe of a GPU, so it is compiled once, and not by nvcc.
list(REMOVE_ITEM sources plan/planner.cpp)
if(TARGET nlohmann_json::nlohmann_json)
    add_library(planner STATIC plan/planner.cpp)
    target_link_libraries(planner PRIVATE tessel::cpu nlohmann_json::nlohmann_json tessel_warnings)
    set(plan_libraries planner)
else()
    message(STATUS "tessel: examples without plan: nlohmann-json was not found")
    list(REMOVE_ITEM examples plan)
endif()

foreach(backend IN LISTS TESSEL_BACKENDS)
    set(chosen ${examples})
    if(backend STREQUAL "cuda") # these have no work for a GPU
        list(REMOVE_ITEM chosen inspect tokenize)
    endif()
    tessel_job_libraries(train_distributed_libraries ${backend})
    if(NOT train_distributed_libraries)
        message(STATUS "tessel: no train_distributed for ${backend}: MPI or NCCL was not found")
        list(REMOVE_ITEM chosen train_distributed)
    endif()

    # The sample shows the library as it is by default.
    list(REMOVE_ITEM chosen sample)
    tessel_add_program(sample ${backend} HEADER_ONLY sample.cpp)

    set(bundled "")
    set(bundled_libraries "")
    foreach(example IN LISTS chosen)
        set(own_sources ${sources})
        list(FILTER own_sources INCLUDE REGEX "^${example}(/|\\.cpp$)")
        if(TESSEL_QUICK_BUILD)
            tessel_add_bundled_program(${example} ${backend} examples ${own_sources})
            list(APPEND bundled ${own_sources})
            list(APPEND bundled_libraries ${${example}_libraries})
        else()
            tessel_add_program(${example} ${backend} ${own_sources})
            target_link_libraries(${example}_${backend} PRIVATE
                example_support ${${example}_libraries})
        endif()
    endforeach()
    if(bundled)
        tessel_add_bundle(examples ${backend} ${bundled})
        target_link_libraries(examples_${backend} PRIVATE example_support ${bundled_libraries})
    endif()
endforeach()
