# Installs the library, its headers, the command, and the libraries that they were linked with.
include(CMakePackageConfigHelpers)

install(TARGETS snugfit EXPORT snugfit RUNTIME_DEPENDENCY_SET dependencies LIBRARY DESTINATION lib)
install(TARGETS snugfit_cli RUNTIME DESTINATION bin)
install(RUNTIME_DEPENDENCY_SET dependencies DESTINATION lib/snugfit
  PRE_EXCLUDE_REGEXES "^lib(stdc\\+\\+|gcc_s|c|m|dl|rt|pthread)\\.so" "^ld-linux")
install(DIRECTORY include/snugfit DESTINATION include)

install(EXPORT snugfit NAMESPACE snugfit:: FILE snugfit-config.cmake DESTINATION lib/cmake/snugfit)
write_basic_package_version_file(snugfit-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/snugfit-config-version.cmake DESTINATION lib/cmake/snugfit)
