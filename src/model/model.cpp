#include "model/model.h"

#include "base/error.h"

namespace snugfit {

bool is_float_matrix(const Tensor& tensor) {
  return is_float(tensor.dtype()) && tensor.rank() >= 2 && tensor.count() > 0;
}

void Constant::add_consumer(Role consumer, int out_axis, int in_axis) {
  if (consumer <= role || !is_float_matrix(values)) return;
  role = consumer;
  layout = Layout(values.shape(), out_axis, in_axis);
}

const Layout& Constant::weight_layout() const {
  if (!layout) fail<std::logic_error>("internal error: \"{}\" is not a weight", name);
  return *layout;
}

double Constant::information_bits() const {
  return compression ? compression->information_bits : bits_of(values.dtype());
}

std::string Constant::encoding_label() const {
  return compression ? compression->label : std::string(name_of(values.dtype()));
}

Graph Model::lift() const {
  if (has_graph()) fail("a {} cannot be converted to another graph format", format);
  fail(
      "holds weights and no graph; export the model to ONNX or, if they are a stack of linear "
      "layers, name its activation with --mlp");
}

int64_t Model::size_bytes() const {
  int64_t total = 0;
  for (const fs::path& file : files) total += size_on_disk(file);
  if (files.empty())  // arrays in memory
    for (const Constant& constant : constants) total += constant.stored_bytes;
  return total;
}

}  // namespace snugfit
