#include "formats/mnn/read.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/limits.h"
#include "formats/mnn/flatbuffer.h"
#include "formats/mnn/metadata.h"
#include "formats/mnn/read_constants.h"
#include "formats/mnn/runtime_needs.h"
#include "formats/mnn/schema.h"
#include "model/state_record.h"

namespace snugfit::mnn {
namespace {

const std::string& tensor_name(const std::vector<std::string>& names, const Shape& indices) {
  if (indices.empty() || indices[0] < 0 || indices[0] >= std::ssize(names))
    fail("an op refers to a tensor that the file does not have");
  return names[indices[0]];
}

void add_input(const TableView& parameters, const std::string& name, bool is_ours, File& model) {
  const auto code = static_cast<Type>(parameters.scalar<int32_t>(input_field::Type, 1));
  const DType dtype = code == Type::UInt8  ? DType::UInt8
                      : code == Type::Int8 ? DType::Int8
                      : code == Type::Int32 || code == Type::Int64 || code == Type::Bool
                          ? DType::Int32
                          : DType::Float32;
  Shape sizes = parameters.integers(input_field::Dims);
  if (sizes.size() > limits::kRank) fail("the input \"{}\" has {} axes", name, sizes.size());
  model.inputs.emplace_back(ModelPort{{name, std::string(name_of(dtype))}}).set_shape(sizes);
  // MNNConvert declares an open batch as 1.
  if (!is_ours && !sizes.empty() && sizes.front() == 1) sizes.front() = -1;
  model.input_types.push_back(parameters.has(input_field::Dims) ? ValueType::of(dtype, sizes)
                                                                : ValueType{dtype});
}

void read_main_graph(const TableView& net, bool is_ours, File& model) {
  const std::vector<std::string> names = net.texts(net_field::TensorNames);
  std::set<int64_t> unread;
  std::vector<Draw> marked_draws;
  for (const TableView& op : net.tables(net_field::Ops)) {
    const auto type = op.scalar<int32_t>(op_field::Type);
    const std::optional<TableView> parameters = op.table(op_field::Parameters);
    const Shape inputs = op.integers(op_field::Inputs);
    const Shape outputs = op.integers(op_field::Outputs);
    for (const Shape* indices : {&inputs, &outputs})
      for (const int64_t index : *indices) tensor_name(names, {index});
    for (const int64_t index : inputs) unread.erase(index);
    if (!inputs.empty()) unread.insert(outputs.begin(), outputs.end());
    if (parameters && type == op::kInput.type)
      add_input(*parameters, tensor_name(names, outputs), is_ours, model);
    if (parameters && (type == op::kRandomNormal.type || type == op::kRandomUniform.type)) {
      const bool is_normal = type == op::kRandomNormal.type;
      const auto first = parameters->scalar<float>(random_field::LowOrMean);
      const auto second = parameters->scalar<float>(random_field::HighOrDeviation, 1);
      model.draws.push_back({tensor_name(names, inputs), tensor_name(names, outputs), is_normal,
                             first, is_normal ? second : second - first});
    }
    if (is_ours && type == op::kReshape.type && inputs.size() == 2) {
      const std::string name = op.text(op_field::Name);
      if (name.ends_with(kNormalNoise) || name.ends_with(kUniformNoise))
        marked_draws.push_back(
            {names[inputs[1]], tensor_name(names, outputs), name.ends_with(kNormalNoise)});
    }
  }
  // Where draws are marked, MNN's random ops are only their raw material.
  if (!marked_draws.empty()) model.draws = std::move(marked_draws);
  // The file says nothing of their types.
  for (const std::string& name : net.texts(net_field::OutputNames))
    model.outputs.push_back({{name}});
  if (model.outputs.empty())
    for (const int64_t index : unread) model.outputs.push_back({{names[index]}});
}

bool has_half_scales(const TableView& op) {
  if (op.scalar<uint8_t>(op_field::ParameterTag) != op::kConvolution.parameters) return false;
  const std::optional<TableView> parameters = op.table(op_field::Parameters);
  const auto quantized =
      parameters ? parameters->table(convolution_field::Quantized) : std::nullopt;
  return quantized && quantized->scalar<uint8_t>(quantized_field::ScalesAreHalf) != 0;
}

Version minimum_runtime(const TableView& net) {
  RuntimeNeeds needs;
  for (const TableView& op : net.tables(net_field::Ops)) {
    needs.add_op(op.scalar<int32_t>(op_field::Type), op.integers(op_field::Inputs),
                 op.integers(op_field::Outputs));
    if (has_half_scales(op)) needs.has_half_scales = true;
  }
  for (const TableView& subgraph : net.tables(net_field::Subgraphs)) {
    needs.has_subgraphs = true;
    if (std::ranges::any_of(subgraph.tables(subgraph_field::Ops), has_half_scales))
      needs.has_half_scales = true;
  }
  return needs.version();
}

}  // namespace

Graph File::lift() const { fail("an MNN file cannot be converted; start from its source"); }

bool looks_like_net(ByteSpan content) {
  const auto holds = [&](int64_t at, int64_t size) {
    return at >= 0 && at + size <= std::ssize(content);
  };
  if (!holds(0, 4)) return false;
  const int64_t root = load_unaligned<uint32_t>(content.data());
  if (root % 4 != 0 || root > 1024 || !holds(root, 4)) return false;
  const int64_t layout = root - load_unaligned<int32_t>(content.data() + root);
  constexpr int64_t kLeastSize = 6 + 2 * net_field::TensorNames;
  if (!holds(layout, kLeastSize)) return false;
  const auto entry = [&](int index) {
    return load_unaligned<uint16_t>(content.data() + layout + 2 * index);
  };
  const auto has = [&](int slot) { return entry(2 + slot) >= 4 && entry(2 + slot) < entry(1); };
  return entry(0) >= kLeastSize && entry(0) <= 64 && entry(1) <= 128 && has(net_field::Ops) &&
         has(net_field::TensorNames);
}

std::shared_ptr<File> read_file(const fs::path& path) {
  FlatFile file{MappedFile(path)};
  const TableView net = TableView::root(file);
  auto model = std::make_shared<File>();
  const std::optional<TableView> extra = net.table(net_field::ExtraInfo);
  const bool is_ours = extra && extra->text(extra_field::Name) == kProducer;
  if (extra) model->metadata = read_metadata(*extra);
  read_main_graph(net, is_ours, *model);
  for (const State& state : recorded_states(model->metadata))
    if (const auto port = std::ranges::find(model->inputs, state.input, &Port::name);
        port != model->inputs.end())
      model->states.push_back(*port);
  if (is_ours) model->minimum_runtime = minimum_runtime(net);
  read_constants(net, path, is_ours, *model);
  return model;
}

}  // namespace snugfit::mnn
