include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/tessel")
configure_package_config_file(cmake/package/tesselConfig.cmake.in tesselConfig.cmake
    INSTALL_DESTINATION "${package_dir}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(tesselConfigVersion.cmake
    COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)

# Paths that are relative to the file itself let the package be moved.
file(RELATIVE_PATH include_from_pkgconfig
    "${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/package/tessel.pc.in tessel.pc @ONLY)

install(DIRECTORY include/tessel TYPE INCLUDE)
install(FILES LICENSE README.md DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/tessel")
install(DIRECTORY docs DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/tessel"
    FILES_MATCHING PATTERN *.md PATTERN *.svg)
install(FILES "${PROJECT_BINARY_DIR}/tessel.pc" DESTINATION "${CMAKE_INSTALL_DATADIR}/pkgconfig")
install(FILES
    cmake/package/TesselBackend.cmake
    cmake/package/TesselCompiled.cmake
    cmake/package/TesselTargets.cmake
    "${PROJECT_BINARY_DIR}/tesselConfig.cmake"
    "${PROJECT_BINARY_DIR}/tesselConfigVersion.cmake"
    DESTINATION "${package_dir}")

if(PROJECT_IS_TOP_LEVEL)
    set(CPACK_GENERATOR TGZ)
    set(CPACK_PACKAGE_FILE_NAME tessel-${PROJECT_VERSION}) # headers suit every platform
    set(CPACK_RESOURCE_FILE_LICENSE "${PROJECT_SOURCE_DIR}/LICENSE")
    include(CPack)
endif()
