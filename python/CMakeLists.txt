find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "Python's headers are missing. On Debian or Ubuntu, run:\n"
                      "  apt-get install python3-dev")
endif()
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
if(TENSORGRAFT_PORTABLE)
  nanobind_add_module(_core BACKEND_MODULE nanobind_backend NB_SUPPRESS_WARNINGS NB_DOMAIN tensorgraft
                      ${binding_sources})
  include(../cmake/private_libstdcxx.cmake)
  link_private_libstdcxx(_core)
else()
  nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS NB_DOMAIN tensorgraft ${binding_sources})
endif()
compile_by_folder(_core)
target_include_directories(_core PRIVATE ../src)
target_compile_definitions(_core PRIVATE TENSORGRAFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE tensorgraft_command)
target_link_options(_core PRIVATE -Wl,--exclude-libs,ALL
                    "-Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/bindings/exports.map")

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tensorgraft)
else()
  # So that PYTHONPATH=python is all that a developer needs.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/tensorgraft")
  # What the program hands over to. For a wheel, pip makes it.
  file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/tensorgraft-python"
       CONTENT "#!${Python_EXECUTABLE}
import sys
sys.path[0] = '${CMAKE_CURRENT_SOURCE_DIR}'
from tensorgraft.__main__ import main
main()
"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
                        WORLD_EXECUTE)
endif()
