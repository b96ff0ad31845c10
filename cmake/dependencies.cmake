# Finds the third-party libraries, and names the Debian package of each one that is missing.
# Static archives come first, so that what we build runs where no such package is installed.

add_library(tensorgraft_dependencies INTERFACE)
set(missing_packages "")

macro(require_package package header)
  find_path(${package}_INCLUDE_DIR ${header})
  set(found ${${package}_INCLUDE_DIR})
  if(found AND ${ARGC} GREATER 2)
    find_library(${ARGV2}_LIBRARY NAMES lib${ARGV2}.a ${ARGV2})
    set(found ${${ARGV2}_LIBRARY})
    target_link_libraries(tensorgraft_dependencies INTERFACE ${found})
    # Debian's archives link into a shared object only if it exports none of their symbols. That
    # also keeps them apart from the copies that its host may have.
    target_link_options(tensorgraft_dependencies INTERFACE LINKER:--exclude-libs,lib${ARGV2}.a)
  endif()
  if(found)
    target_include_directories(tensorgraft_dependencies SYSTEM INTERFACE ${${package}_INCLUDE_DIR})
  else()
    string(APPEND missing_packages " ${package}")
  endif()
endmacro()

require_package(libcli11-dev CLI/CLI.hpp)
require_package(libfmt-dev fmt/core.h)
require_package(libprotozero-dev protozero/pbf_reader.hpp)
require_package(rapidjson-dev rapidjson/reader.h)
require_package(libxxhash-dev xxhash.h)
require_package(libcsv-dev csv.h csv)
require_package(libutf8proc-dev utf8proc.h utf8proc)
require_package(libhiredis-dev hiredis/hiredis.h hiredis)
# An archive goes before those it needs: Debian 13's OpenSSL uses zlib and zstd.
require_package(libssl-dev openssl/ssl.h ssl)
require_package(libssl-dev openssl/sha.h crypto)
require_package(libzstd-dev zstd.h zstd)
require_package(libdeflate-dev libdeflate.h deflate)
require_package(zlib1g-dev zlib.h z)
require_package(libpcre2-dev pcre2.h pcre2-8)
require_package(libsnappy-dev snappy.h snappy)

if(missing_packages)
  message(FATAL_ERROR "Some libraries are missing. On Debian or Ubuntu, run:\n"
                      "  apt-get install${missing_packages}")
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_definitions(tensorgraft_dependencies INTERFACE RAPIDJSON_SSE2)
endif()

find_package(Threads REQUIRED)
target_link_libraries(tensorgraft_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
