cmake_minimum_required(VERSION 3.25)
project(tensorgraft VERSION 0.1.0 LANGUAGES CXX)

option(TENSORGRAFT_PYTHON "Build the Python extension" OFF)
option(TENSORGRAFT_PORTABLE "Build that extension for any Python and any libstdc++" OFF)
option(TENSORGRAFT_TESTS "Build the C++ tests" OFF)
option(TENSORGRAFT_SANITIZERS "Build the C++ tests and the fuzzer under sanitizers" OFF)
option(TENSORGRAFT_UNITY "Compile the files of each folder as one" ON)
option(TENSORGRAFT_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# g++ 12 reports overlaps that cannot happen inside std::string's operator+.
add_compile_options(-Wall -Wextra -ffunction-sections $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>
                    $<$<BOOL:${TENSORGRAFT_WERROR}>:-Werror>)
# g++ 13 and later take the items of a temporary pickle::Value, which lie in its document, to dangle.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  add_compile_options(-Wno-dangling-reference)
endif()
add_link_options(-Wl,--gc-sections)

include(cmake/dependencies.cmake)
include(cmake/build_time.cmake)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/[^/]*$")
add_library(tensorgraft STATIC ${library_sources})
add_library(tensorgraft::tensorgraft ALIAS tensorgraft)
target_include_directories(tensorgraft PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" PRIVATE src)
target_compile_features(tensorgraft PUBLIC cxx_std_20)
target_link_libraries(tensorgraft PRIVATE tensorgraft_dependencies)
compile_by_folder(tensorgraft)
precompile_common_headers(tensorgraft)
include(cmake/report_page.cmake)
# A fused multiply-add rounds once, so statistics would depend on the processor.
target_compile_options(tensorgraft PRIVATE -ffp-contract=off)
# Otherwise a loop of square roots is no vector code.
target_compile_options(tensorgraft PRIVATE -fno-math-errno)
# The first two set macros for the headers that they include. The parsers are inlined better alone.
file(GLOB separate_sources src/kernels/vector_*.cpp src/base/format.cpp src/codec/pickle_parser.cpp
     src/formats/torch/tensors.cpp src/formats/torch/tree.cpp)
set_source_files_properties(${separate_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(src/base/format.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

# The program and the Python extension share the command.
file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.cpp)
list(FILTER command_sources EXCLUDE REGEX "/main.cpp$")
add_library(tensorgraft_command STATIC ${command_sources})
target_include_directories(tensorgraft_command PUBLIC src)
target_compile_definitions(tensorgraft_command PRIVATE TENSORGRAFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensorgraft_command PUBLIC tensorgraft tensorgraft_dependencies)
compile_by_folder(tensorgraft_command)
# It only parses and prints.
target_compile_options(tensorgraft_command PRIVATE $<$<CONFIG:Release>:-O1>)

add_executable(tensorgraft_program src/cli/main.cpp)
set_target_properties(tensorgraft_program PROPERTIES OUTPUT_NAME tensorgraft)
target_link_libraries(tensorgraft_program PRIVATE tensorgraft_command)
# Loading the shared C++ library would be a large part of the time that `ls` takes.
target_link_options(tensorgraft_program PRIVATE -static-libstdc++ -static-libgcc)

if(SKBUILD)
  install(TARGETS tensorgraft_program DESTINATION "${SKBUILD_SCRIPTS_DIR}")
else()
  include(cmake/install.cmake)
endif()

if(TENSORGRAFT_PYTHON)
  add_subdirectory(python)
endif()

if(TENSORGRAFT_TESTS)
  find_package(GTest REQUIRED)
  add_subdirectory(fuzz)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/*/*_test.cpp)
  add_executable(tensorgraft_tests ${test_sources})
  target_include_directories(tensorgraft_tests PRIVATE src tests)
  target_compile_options(tensorgraft_tests PRIVATE -O1)
  set_target_properties(tensorgraft_tests PROPERTIES UNITY_BUILD ${TENSORGRAFT_UNITY})
  target_compile_definitions(tensorgraft_tests PRIVATE
                             TENSORGRAFT_FINDINGS="${PROJECT_SOURCE_DIR}/fuzz/findings")
  target_link_libraries(tensorgraft_tests PRIVATE tensorgraft_fuzz_targets GTest::gtest_main)
endif()

if(TENSORGRAFT_SANITIZERS)
  include(cmake/sanitizers.cmake)
endif()
