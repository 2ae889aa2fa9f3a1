# Installs the library with a CMake package: find_package(Tilewave) gives Tilewave::tilewave.
include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/Tilewave)
install(TARGETS tilewave EXPORT Tilewave)
if(TILEWAVE_BUILD_CLI)
  install(TARGETS tilewave_cli)
endif()
install(DIRECTORY include/tilewave TYPE INCLUDE)
install(EXPORT Tilewave NAMESPACE Tilewave:: FILE TilewaveConfig.cmake
        DESTINATION ${package_directory})
write_basic_package_version_file(TilewaveConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/TilewaveConfigVersion.cmake DESTINATION ${package_directory})
