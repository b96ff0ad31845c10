# `cmake --install`: the program, and the library for find_package(tensorgraft).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_directory "${CMAKE_INSTALL_LIBDIR}/cmake/tensorgraft")

install(TARGETS tensorgraft_program)
install(TARGETS tensorgraft tensorgraft_dependencies EXPORT tensorgraft-targets
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/tensorgraft TYPE INCLUDE)
install(EXPORT tensorgraft-targets NAMESPACE tensorgraft:: DESTINATION "${package_directory}")

write_basic_package_version_file(tensorgraft-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/tensorgraft-config.cmake "${PROJECT_BINARY_DIR}/tensorgraft-config-version.cmake"
        DESTINATION "${package_directory}")
