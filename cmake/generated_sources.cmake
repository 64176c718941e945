# Sources that are generated from the schemas and scripts in src/.
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

add_custom_command(
  OUTPUT ${generated}/formats/coreml/schema.pb.cc ${generated}/formats/coreml/schema.pb.h
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/src --cpp_out ${generated} formats/coreml/schema.proto
  DEPENDS src/formats/coreml/schema.proto)
target_sources(snugfit_formats PRIVATE ${generated}/formats/coreml/schema.pb.cc)

# The script that drives MNN's Python package, as a string literal.
set(driver ${PROJECT_SOURCE_DIR}/src/engine/mnn_driver.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${driver})
file(READ ${driver} driver_text)
file(CONFIGURE OUTPUT ${generated}/engine/mnn_driver.inc CONTENT "R\"python(@driver_text@)python\"" @ONLY)
