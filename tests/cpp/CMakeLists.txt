find_package(GTest REQUIRED)
find_library(rapidcheck_library rapidcheck REQUIRED)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(snugfit_tests ${test_sources})
target_compile_options(snugfit_tests PRIVATE -O1)
# The tests reach what the shared library hides, so they link its objects.
target_link_libraries(snugfit_tests PRIVATE ${layers} ${layer_headers} hwy::hwy GTest::gtest_main ${rapidcheck_library})
set_source_files_properties(coreml_ops_page_test.cpp mnn_ops_test.cpp PROPERTIES COMPILE_DEFINITIONS SNUGFIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
