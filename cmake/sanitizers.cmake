# AddressSanitizer, UndefinedBehaviorSanitizer and libFuzzer's coverage, which take Clang. Reads of
# mapped files are beyond the first, so the standard library checks its bounds too.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only -DNDEBUG")
target_compile_definitions(snugfit_internal INTERFACE _GLIBCXX_ASSERTIONS)
target_compile_options(snugfit_internal INTERFACE
  -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
target_link_options(snugfit_internal INTERFACE -fsanitize=address,undefined)

# Tracing the loops over weights would only slow the search.
file(GLOB_RECURSE loop_sources src/codec/*.cpp src/base/bit_packing.cpp src/base/cast.cpp src/base/floats.cpp src/base/strided.cpp)
file(GLOB_RECURSE traced_sources src/*.cpp)
list(FILTER traced_sources EXCLUDE REGEX "/src/(cli|python)/")
list(REMOVE_ITEM traced_sources ${loop_sources})
set_property(SOURCE ${traced_sources} APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)

add_executable(snugfit_fuzz tests/fuzz/fuzz.cpp tests/fuzz/protobuf_mutation.cpp)
target_link_libraries(snugfit_fuzz PRIVATE ${layers} ${layer_headers} protobuf::libprotobuf)
target_link_options(snugfit_fuzz PRIVATE -fsanitize=fuzzer)
