find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

if(SKBUILD)
  # Debian's Python has a header beside its folder, where a compiler with its own sysroot does not look.
  list(GET Python_INCLUDE_DIRS 0 python_headers)
  add_compile_options(-idirafter${python_headers}/..)
endif()

file(GLOB python_sources CONFIGURE_DEPENDS src/python/*.cpp)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS ${python_sources})
target_include_directories(_core PRIVATE src)
target_link_libraries(_core PRIVATE snugfit snugfit_internal)

if(SKBUILD)
  install(TARGETS snugfit snugfit_cli _core DESTINATION snugfit)
  # The wheel carries the library of the `onnxruntime` package, so that it needs no such package.
  set(package ${SNUGFIT_ONNXRUNTIME_PACKAGE})
  file(GLOB runtime_library ${package}/capi/libonnxruntime.*)
  install(FILES ${runtime_library} ${package}/LICENSE ${package}/ThirdPartyNotices.txt DESTINATION snugfit/runtime)
  install(DIRECTORY ${SNUGFIT_LICENCES} DESTINATION snugfit)
else()
  # Makes the build tree's python/ folder importable.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/snugfit)
  set_property(TARGET _core APPEND PROPERTY INSTALL_RPATH ${PROJECT_BINARY_DIR}/lib)
  file(GLOB package_files CONFIGURE_DEPENDS python/snugfit/*.*)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/snugfit)
  foreach(path IN LISTS package_files)
    cmake_path(GET path FILENAME name)
    file(CREATE_LINK ${path} ${PROJECT_BINARY_DIR}/python/snugfit/${name} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/snugfit_launcher ${PROJECT_BINARY_DIR}/python/snugfit_launcher SYMBOLIC)
endif()
