# Most of a build's time goes into the standard headers and templates that all files share, so the
# files of a folder are compiled as one. Private names must therefore be unique within a folder.

function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TENSORGRAFT_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

function(precompile_common_headers target)
  if(NOT TENSORGRAFT_UNITY)
    return()
  endif()
  target_precompile_headers(
    ${target} PRIVATE <algorithm> <array> <charconv> <chrono> <deque> <functional> <map> <memory>
    <mutex> <optional> <ranges> <set> <span> <string> <thread> <unordered_map> <unordered_set> <variant>
    <vector> src/base/errors.h src/base/text.h include/tensorgraft/checkpoint.h)
endfunction()
