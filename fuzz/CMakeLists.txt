# In every developer's build, so that the targets keep compiling and a test can call one.
add_library(tensorgraft_fuzz_targets STATIC exercise.cpp folder.cpp targets.cpp)
target_include_directories(tensorgraft_fuzz_targets PUBLIC . ../src)
compile_by_folder(tensorgraft_fuzz_targets)
target_compile_options(tensorgraft_fuzz_targets PRIVATE -O1)
target_link_libraries(tensorgraft_fuzz_targets PUBLIC tensorgraft tensorgraft_dependencies)

# Links only under the sanitizers, which bring libFuzzer.
add_executable(tensorgraft_fuzz EXCLUDE_FROM_ALL main.cpp)
set_target_properties(tensorgraft_fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(tensorgraft_fuzz PRIVATE tensorgraft_fuzz_targets)
