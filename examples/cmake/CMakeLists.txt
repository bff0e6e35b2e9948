# cmake -S examples/cmake -B build && cmake --build build && build/classify
cmake_minimum_required(VERSION 3.20)
project(classify C)

include(planish.cmake)
set(MODEL_FLAGS "" CACHE STRING "Flags for `planish compile`, such as --cpu=avx2,avx512-vnni or --target=c")
planish_add_model(digits ../../crates/planish/demo/digits.tflite ${MODEL_FLAGS})

add_executable(classify ../hosted/classify.c)
target_link_libraries(classify PRIVATE digits)
