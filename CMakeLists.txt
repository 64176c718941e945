cmake_minimum_required(VERSION 3.25)
project(snugfit VERSION 0.1.0 LANGUAGES CXX)

option(SNUGFIT_PYTHON "Build the Python module" OFF)
option(SNUGFIT_TESTS "Build the C++ tests" OFF)
option(SNUGFIT_SANITIZE "Build with the sanitizers, and build the fuzzer" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Only the code that touches every weight gains from -O3, which it gets below.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(indicators REQUIRED)
find_package(libdeflate REQUIRED)
find_package(miniz REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX REQUIRED)
# Only its header: the library is loaded when a command first needs it.
find_path(onnxruntime_headers onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_package(Threads REQUIRED)
foreach(name blis sndfile soxr)
  find_library(${name}_library ${name} REQUIRED)
endforeach()
find_package(yaml-cpp REQUIRED)
find_package(ZLIB REQUIRED)

# One search path serves the build tree, an installation and a wheel. Letting CMake swap it on
# installing would pad it with empty entries, which mean the current folder.
set(origin $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
get_target_property(dependency_folder hwy::hwy LOCATION)
cmake_path(GET dependency_folder PARENT_PATH dependency_folder)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH ${origin} ${origin}/../lib ${origin}/../lib/snugfit ${dependency_folder})

# What our own targets share. A fused multiply-add would make stored bytes depend on the CPU.
add_library(snugfit_internal INTERFACE)
target_include_directories(snugfit_internal INTERFACE src)
target_include_directories(snugfit_internal SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/generated)
target_compile_options(snugfit_internal INTERFACE
  -ffp-contract=off -Wall -Wextra -Wno-missing-field-initializers -Wno-psabi
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized -fno-semantic-interposition>)
target_link_libraries(snugfit_internal INTERFACE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
if(NOT APPLE)
  target_link_options(snugfit_internal INTERFACE LINKER:--as-needed LINKER:-rpath-link,${dependency_folder})
endif()

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/(cli|python)/")
file(GLOB kernel_sources CONFIGURE_DEPENDS src/base/*.cpp src/codec/*.cpp src/verify/difference.cpp)
if(NOT SNUGFIT_SANITIZE)
  set_source_files_properties(${kernel_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
endif()

add_library(snugfit SHARED ${library_sources})
add_library(snugfit::snugfit ALIAS snugfit)
target_compile_features(snugfit PUBLIC cxx_std_20)
target_include_directories(snugfit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
set_source_files_properties(src/api/snugfit.cpp PROPERTIES COMPILE_DEFINITIONS SNUGFIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(snugfit PRIVATE
  $<BUILD_INTERFACE:snugfit_internal> hwy::hwy libdeflate::libdeflate_shared miniz::miniz
  ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf yaml-cpp::yaml-cpp ZLIB::ZLIB ${CMAKE_DL_LIBS}
  ${blis_library} ${sndfile_library} ${soxr_library})
set_source_files_properties(src/engine/session.cpp PROPERTIES COMPILE_OPTIONS -isystem${onnxruntime_headers})
if(NOT APPLE)
  # Calls within the library need no look-up at start, which is most of a small job's time.
  target_link_options(snugfit PRIVATE LINKER:-Bsymbolic-functions)
endif()
include(cmake/generated_sources.cmake)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(snugfit_cli ${cli_sources})
set_target_properties(snugfit_cli PROPERTIES OUTPUT_NAME snugfit)
target_link_libraries(snugfit_cli PRIVATE snugfit snugfit_internal CLI11::CLI11 indicators::indicators)

if(SNUGFIT_SANITIZE)
  include(cmake/sanitizers.cmake)
endif()
if(SNUGFIT_PYTHON)
  include(cmake/python_module.cmake)
endif()
if(SNUGFIT_TESTS)
  add_subdirectory(tests/cpp)
endif()
if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
