#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/capabilities.h"

/// Which ops and operands hold each scheme, in the forms that coremltools writes too.
namespace snugfit::coreml {

struct FormOperand {
  std::string key;
  DType dtype;
  Shape shape;
  std::function<Bytes(const Encoded&)> bytes;
  bool is_parameter = false;  ///< an axis or a shape, which does not count as weight data
};

struct FormOp {
  std::string type;
  std::vector<FormOperand> operands;
};

/// The schemes that Core ML has. Each `least_os` is numbered by its specification version.
const Capabilities& declared_capabilities();

/// One op; or two, where the first one's output is the `data` of the second.
std::vector<FormOp> compressed_form(const Encoding& encoding, int version);

}  // namespace snugfit::coreml
