# Links libstdc++ into a shared object, so that it loads where the system's is older.
#
# Exceptions pass between that object and others, which use the system's libstdc++, so both must
# keep one record of the exceptions in flight. A stand-in for the system's library makes the linker
# take the two functions that hold that record from there. libgcc stays shared for the same reason.
function(link_private_libstdcxx target)
  file(CONFIGURE OUTPUT exception_record.cpp CONTENT [[
extern "C" void __cxa_get_globals() {}
extern "C" void __cxa_get_globals_fast() {}
]])
  add_library(system_libstdcxx SHARED "${CMAKE_CURRENT_BINARY_DIR}/exception_record.cpp")
  set_target_properties(system_libstdcxx PROPERTIES OUTPUT_NAME stdc++ SOVERSION 6
                        CXX_VISIBILITY_PRESET default)
  target_link_options(system_libstdcxx PRIVATE -nostdlib)
  target_link_libraries(${target} PRIVATE system_libstdcxx)
  target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--no-as-needed)
endfunction()
