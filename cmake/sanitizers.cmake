# For clang: the library under ASan and UBSan, for the C++ tests and the fuzzer.

set(CMAKE_CXX_FLAGS_RELEASE
    "-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -Wno-deprecated-declarations")
# Parsed once, rather than for each file.
set(common_headers <algorithm> <chrono> <functional> <map> <memory> <mutex> <optional> <set> <span>
                   <string> <unordered_map> <vector>)

target_compile_options(tensorgraft PUBLIC -fsanitize=address,undefined -fno-sanitize=vptr,function
                       -fno-sanitize-recover=all PRIVATE -fsanitize=fuzzer-no-link)
target_link_options(tensorgraft PUBLIC -fsanitize=address,undefined)
target_precompile_headers(tensorgraft PRIVATE ${common_headers})
target_link_options(tensorgraft_fuzz PRIVATE -fsanitize=fuzzer)

# TSan cannot share a program with ASan, so it gets its own copy of the layers up to the engine.
set(engine_sources ${library_sources})
list(FILTER engine_sources INCLUDE REGEX "/src/(base|kernels|io|tensor)/")
add_library(tensorgraft_engine STATIC ${engine_sources})
target_include_directories(tensorgraft_engine PUBLIC include src)
target_compile_options(tensorgraft_engine PUBLIC -fsanitize=thread)
target_link_options(tensorgraft_engine PUBLIC -fsanitize=thread)
target_link_libraries(tensorgraft_engine PUBLIC tensorgraft_dependencies)
target_precompile_headers(tensorgraft_engine PRIVATE ${common_headers})
add_executable(tensorgraft_thread_tests tests/cpp/engine_test.cpp tests/cpp/ledger_test.cpp)
target_link_libraries(tensorgraft_thread_tests PRIVATE tensorgraft_engine GTest::gtest_main)
