# Installs the library, its headers, a pkg-config file and a CMake package. Programs and adapters
# install themselves. Nothing installed names the prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS stepvault EXPORT stepvault)
install(DIRECTORY include/stepvault TYPE INCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/stepvault)
install(EXPORT stepvault NAMESPACE stepvault:: FILE stepvault-targets.cmake
  DESTINATION ${package_dir})
configure_package_config_file(cmake/install-config.cmake.in stepvault-config.cmake
  INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(stepvault-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/stepvault-config.cmake
  ${PROJECT_BINARY_DIR}/stepvault-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_include
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/install.pc.in stepvault.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/stepvault.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
