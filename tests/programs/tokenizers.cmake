# Tokenizers against the `tokenizers` library, and the example tokenize.

if(NOT TARGET tessel::text OR NOT TARGET tokenize_cpu)
    return()
endif()

set(folder "${CMAKE_CURRENT_BINARY_DIR}/tokenize")
file(CONFIGURE OUTPUT "${folder}/texts.json" CONTENT [=[["ab a"]]=])
file(CONFIGURE OUTPUT "${folder}/tokenizer.json" CONTENT [=[{
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, " ": 2, "ab": 3}, "merges": ["a b"]},
    "post_processor": {"type": "BertProcessing", "cls": ["<s>", 4], "sep": ["</s>", 5]}}]=])
tessel_add_test(tokenize BACKEND cpu OUTPUT "^4 3 2 0 5$"
    COMMAND tokenize_cpu --model "${folder}" --texts "${folder}/texts.json")

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON OR CMAKE_CROSSCOMPILING OR TESSEL_SANITIZE)
    return()
endif()

tessel_add_program(tokenizer_calls cpu "${CMAKE_CURRENT_LIST_DIR}/tokenizer_calls.cpp")
target_compile_options(tokenizer_calls_cpu PRIVATE -O0)
tessel_add_test(tokenizers/generated BACKEND cpu COMMAND "${TESSEL_PYTHON}" -B
    "${CMAKE_CURRENT_LIST_DIR}/compare_tokenizers.py" $<TARGET_FILE:tokenizer_calls_cpu>
    --generated 200 --texts 20)
