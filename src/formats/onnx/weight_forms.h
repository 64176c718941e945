#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/onnx/packed_weight.h"
#include "graph/layers.h"

/// Which of ONNX Runtime's kernels reads each compressed weight. docs/onnx.md has the same table.
namespace snugfit::onnx_format {

/// The ops that a file may use for its compressed weights.
enum class Ops : uint8_t {
  Fastest,     ///< those that round whole rows of activations too
  Guarded,     ///< as Fastest, but 8-bit products rotate their inputs, or round small blocks
  WeightOnly,  ///< none that round activations
  Standard,    ///< as WeightOnly, and only ops that any runtime has and folds
};

/// What a layer does with its weight.
enum class Use : uint8_t { Product, Lstm, LookUp, Convolution, Other };

enum class Form : uint8_t {
  IntegerProduct,  ///< MatMulInteger, on activations with a scale for each row
  BlockProduct,    ///< MatMulNBits
  IntegerLstm,     ///< DynamicQuantizeLSTM
  DecodedRows,     ///< the rows that are looked up are decoded
  DecodedEachRun,  ///< DequantizeLinear, just before the layer
  Floats,          ///< decoded when the model loads
};

/// The block of a BlockProduct whose weight has no blocks of its own.
constexpr int64_t kActivationBlock = 32;

/// The type of the weight when it reaches the layer.
DType compute_type(const GraphLayer& layer);
Use use_of(const GraphLayer& layer);

class WeightForms {
 public:
  /// The layers of the weights in `exact_inputs` round no activations by rows.
  WeightForms(const Graph& graph, Ops ops, std::set<std::string> exact_inputs);

  Ops ops() const { return ops_; }
  const std::set<std::string>& exact_inputs() const { return exact_inputs_; }
  /// The form in which a layer of the graph reads its weight, if that has this encoding.
  Form form_of(const GraphLayer& layer, const Encoding& encoding) const;
  /// Whether any layer would read the weight in this form.
  bool has_form(const std::string& weight, const Encoding& encoding, Form form) const;
  /// Whether the weight should be stored rotated, so that its layers can round whole rows.
  bool should_rotate(const std::string& weight, const Encoding& encoding) const;
  bool stays_compressed(const std::string& weight, const Encoding& encoding) const;
  /// The storage from which the weight's layers read it with the fewest copies.
  Storage storage_for(const std::string& weight, const Encoding& encoding) const;

 private:
  struct Reader {
    Use use;
    int out_axis;
    int in_axis;
  };
  Form form_of(const std::string& weight, const Reader& reader, const Encoding& encoding) const;

  Ops ops_;
  int64_t opset_;
  std::set<std::string> exact_inputs_;
  std::multimap<std::string, Reader> readers_;
};

}  // namespace snugfit::onnx_format
