# Sources that are generated from the schemas and scripts in src/.
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

add_custom_command(
  OUTPUT ${generated}/formats/coreml/schema.pb.cc ${generated}/formats/coreml/schema.pb.h
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/src --cpp_out ${generated} formats/coreml/schema.proto
  DEPENDS src/formats/coreml/schema.proto)
target_sources(snugfit_formats PRIVATE ${generated}/formats/coreml/schema.pb.cc)

# The scripts that drive runtimes through Python, as string literals with their shared part inlined.
set(scripts ${PROJECT_SOURCE_DIR}/src/engine)
file(READ ${scripts}/driver_channel.py channel_text)
foreach(name apple_driver mnn_driver)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${scripts}/${name}.py ${scripts}/driver_channel.py)
  file(READ ${scripts}/${name}.py driver_text)
  string(REGEX REPLACE "from driver_channel import [^\n]*" "" driver_text "${driver_text}")
  file(CONFIGURE OUTPUT ${generated}/engine/${name}.inc CONTENT "R\"python(@channel_text@@driver_text@)python\"" @ONLY)
endforeach()
