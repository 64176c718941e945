# Each folder of src/ is a target that sees only its own headers and those of the layers before it,
# so an include against the order of docs/architecture.md fails to compile.

# NAME [LIBRARY..]: adds the next layer, with the libraries that only it uses.
function(add_layer name)
  # The layer's include path holds nothing but a link to its folder.
  set(view ${PROJECT_BINARY_DIR}/layers/${name}/src)
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${name} ${view}/${name} SYMBOLIC)
  list(POP_BACK layer_headers previous_headers)
  add_library(snugfit_${name}_headers INTERFACE)
  target_include_directories(snugfit_${name}_headers INTERFACE ${view})
  target_link_libraries(snugfit_${name}_headers INTERFACE ${previous_headers})

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cpp)
  add_library(snugfit_${name} OBJECT ${sources})
  set_target_properties(snugfit_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(snugfit_${name} PRIVATE snugfit_${name}_headers ${ARGN})
  set(layer_headers snugfit_${name}_headers PARENT_SCOPE)
  set(layers ${layers} snugfit_${name} PARENT_SCOPE)
endfunction()

set(layer_headers snugfit_internal)
add_layer(base hwy::hwy libdeflate::libdeflate_shared miniz::miniz ${blis_library})
add_layer(codec hwy::hwy)
add_layer(graph)
add_layer(model libdeflate::libdeflate_shared)
add_layer(formats ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf yaml-cpp::yaml-cpp ZLIB::ZLIB)
add_layer(nn)
add_layer(architectures)
add_layer(engine ${CMAKE_DL_LIBS})
add_layer(data ${sndfile_library} ${soxr_library})
add_layer(speech)
add_layer(optimize)
add_layer(verify)
add_layer(report)
add_layer(pipeline)
add_layer(api)

# The command line and the Python module use the tensors, threads and text of this layer.
set_target_properties(snugfit_base PROPERTIES CXX_VISIBILITY_PRESET default)
