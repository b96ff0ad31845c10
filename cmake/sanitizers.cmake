# For clang: the library under ASan and UBSan, for the C++ tests and the fuzzer.

set(CMAKE_CXX_FLAGS_RELEASE
    "-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -Wno-deprecated-declarations")

target_compile_options(tensorgraft PUBLIC -fsanitize=address,undefined -fno-sanitize=vptr,function
                       -fno-sanitize-recover=all PRIVATE -fsanitize=fuzzer-no-link)
target_link_options(tensorgraft PUBLIC -fsanitize=address,undefined)
target_link_options(tensorgraft_fuzz PRIVATE -fsanitize=fuzzer)

# TSan cannot share a program with ASan, so it gets its own copy of the layers up to the tensors.
set(engine_sources ${library_sources})
list(FILTER engine_sources INCLUDE REGEX "/src/(base|kernels|io|engine|tensor)/")
add_library(tensorgraft_engine STATIC ${engine_sources})
target_include_directories(tensorgraft_engine PUBLIC include src)
target_compile_options(tensorgraft_engine PUBLIC -fsanitize=thread)
target_link_options(tensorgraft_engine PUBLIC -fsanitize=thread)
target_link_libraries(tensorgraft_engine PUBLIC tensorgraft_dependencies)
compile_by_folder(tensorgraft_engine)
add_executable(tensorgraft_thread_tests tests/engine/engine_test.cpp tests/engine/ledger_test.cpp)
target_include_directories(tensorgraft_thread_tests PRIVATE tests)
target_link_libraries(tensorgraft_thread_tests PRIVATE tensorgraft_engine GTest::gtest_main)
