#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/editing.h"
#include "graph/linear_quantization.h"

namespace snugfit {

/// A constant of codes that another tool's quantized ops read.
struct QuantizedWeight {
  std::string decoded_name;      ///< of the float constant that stands for it
  int bits = 8;                  ///< of one code
  std::set<std::string> tables;  ///< the constants that hold its scales and zero points
};
/// By the name of the codes.
using QuantizedWeights = std::map<std::string, QuantizedWeight>;

/// The value of a constant, also behind Identity, Cast and Transpose. Lazy.
std::optional<Tensor> constant_behind(const std::string& value, const Graph& graph,
                                      const GraphIndex& index);

/// The names of a quantized operand's codes, scale and zero point. The last two may be empty.
struct QuantizedOperand {
  std::string codes;
  std::string scale;
  std::string zero;
  int64_t axis = 1;
  int64_t block_size = 0;
};

/// Gives the float value of each operand of one node. Its methods throw `Error` if they cannot.
class OperandDecoder {
 public:
  OperandDecoder(const GraphIndex& index, GraphBuilder& builder)
      : index_(index), builder_(builder) {}

  /// Of a weight it is a constant; of a DynamicQuantizeLinear, the floats that went in; and of any
  /// other value, the output of a new DequantizeLinear.
  std::string floats_of(const QuantizedOperand& operand);
  /// Whether the codes are a constant, or are rearranged or looked up from one.
  bool is_weight(const std::string& codes) const;
  Tensor constant(const std::string& value) const;
  /// None for an input that is left out.
  std::optional<Tensor> optional_constant(const std::string& value) const;
  /// For a weight that the caller has decoded. `form` tells apart the ways of reading its codes.
  std::string add_weight(const QuantizedOperand& operand, const std::string& form, int bits,
                         Tensor values);

  struct Use {
    std::string codes;
    std::string form;
    QuantizedWeight weight;
  };
  std::vector<Use> uses;

 private:
  /// The nodes between a constant and `codes`, from the last to the first.
  std::vector<const Node*> path_to(const std::string& codes) const;
  std::string decode_weight(QuantizedOperand operand);

  const GraphIndex& index_;
  GraphBuilder& builder_;
};

}  // namespace snugfit
