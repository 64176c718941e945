# Sources that are generated from the schemas in src/.
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

add_custom_command(
  OUTPUT ${generated}/formats/coreml/schema.pb.cc ${generated}/formats/coreml/schema.pb.h
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/src --cpp_out ${generated} formats/coreml/schema.proto
  DEPENDS src/formats/coreml/schema.proto)
target_sources(snugfit PRIVATE ${generated}/formats/coreml/schema.pb.cc)
