#include "formats/mnn/read_constants.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "base/bit_packing.h"
#include "base/cast.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/mnn/coded_weight.h"
#include "model/numbered_names.h"

namespace snugfit::mnn {
namespace {

Tensor flat(const MappedFile& data, DType dtype) {
  return data.tensor(dtype, {static_cast<int64_t>(data.size()) / bytes_for(dtype, 1)});
}

/// Of an offset and the sizes after it. It may wrap around; ranges are checked where they are read.
uint64_t end_of(const Shape& place, size_t count) {
  uint64_t end = 0;
  for (const int64_t size : std::span(place).first(count)) end += static_cast<uint64_t>(size);
  return end;
}

/// One after the other along the first axis. Lazy.
Tensor joined(const std::vector<Tensor>& parts) {
  const Tensor& first = parts.front();
  if (parts.size() == 1) return first;
  Shape shape = first.shape();
  const int64_t row = first.count() / std::max<int64_t>(shape.at(0), 1);
  shape[0] = 0;
  for (const Tensor& part : parts) {
    if (part.dtype() != first.dtype() || row == 0 || part.count() % row != 0)
      fail("its parts do not fit together");
    shape[0] += part.count() / row;
  }
  return Tensor::deferred(first.dtype(), shape, [parts] {
    std::string bytes;
    for (const Tensor& part : parts) bytes += text_of(part.bytes().span());
    return Bytes::owning(std::move(bytes));
  });
}

/// The ops that hold parts of one constant.
struct Holders {
  std::map<int64_t, Constant> convolutions;  ///< by their first element
  std::map<Part, Tensor> blobs;
  bool is_table = false;
  int64_t row_length = 0;
};

class ConstantReader {
 public:
  ConstantReader(fs::path path, bool is_ours, Model& model)
      : path_(std::move(path)), model_(model), is_ours_(is_ours) {}

  void add_graph(const std::vector<TableView>& ops) {
    op_count_ += ops.size();
    limits::require_at_most(limits::kTensors, op_count_, "ops");
    std::map<int64_t, std::string> blob_names;
    for (const TableView& op : ops) {
      const std::string name = op.text(op_field::Name);
      if (op.has(op_field::ExternalPath))
        fail("op \"{}\" names a weight file of its own, which is not supported", name);
      in_context(fmt::format("op \"{}\"", name), [&] { add_op(op, name, blob_names); });
    }
  }

  void finish() {
    for (const std::string& name : order_) {
      Constant constant = in_context(fmt::format("tensor \"{}\"", name),
                                     [&] { return assembled(holders_.at(name)); });
      constant.name = name;
      model_.constants.push_back(std::move(constant));
    }
  }

 private:
  void add_op(const TableView& op, std::string name, std::map<int64_t, std::string>& blob_names) {
    const auto tag = op.scalar<uint8_t>(op_field::ParameterTag);
    const std::optional<TableView> parameters = op.table(op_field::Parameters);
    if (const Shape inputs = op.integers(op_field::Inputs);
        op.scalar<int32_t>(op_field::Type) == op::kGather.type && !inputs.empty() &&
        blob_names.contains(inputs[0]))
      holders_.at(blob_names[inputs[0]]).is_table = true;
    if (!parameters || (tag != op::kConst.parameters && tag != op::kConvolution.parameters)) return;

    Part part = Part::Values;
    int64_t first = 0;
    int64_t row_length = 0;
    const size_t mark = name.rfind('#');
    const std::string suffix = is_ours_ && mark != std::string::npos ? name.substr(mark + 1) : "";
    if (const auto words = split(suffix, ' ');
        words.size() == 4 && std::ranges::count(kPartNames, words[0]) > 0) {
      part = static_cast<Part>(std::ranges::find(kPartNames, words[0]) - kPartNames.begin());
      first = parse_integer(words[1]).value_or(0);
      row_length = std::clamp<int64_t>(parse_integer(words[2]).value_or(0), 0, INT32_MAX);
      name.resize(mark);
    } else if (holders_.contains(name)) {
      name = numbered_name(name, fmt::to_string(order_.size()));
    }
    if (tag == op::kConst.parameters) {
      const std::optional<Tensor> values = blob(*parameters);
      if (!values || (part == Part::Values && !(is_float(values->dtype()) && values->count() > 1)))
        return;
      holders(name).blobs.emplace(part, *values);
      holders(name).row_length = row_length;
      for (const int64_t output : op.integers(op_field::Outputs)) blob_names[output] = name;
    } else if (std::optional<Constant> weight =
                   convolution(*parameters, op.scalar<int32_t>(op_field::Type))) {
      const auto [known, is_new] = holders(name).convolutions.emplace(first, *weight);
      if (known->second.values.count() < weight->values.count()) known->second = *weight;
    }
  }

  Holders& holders(const std::string& name) {
    if (!holders_.contains(name)) order_.push_back(name);
    return holders_[name];
  }

  /// `place` is an offset and then sizes; this is the range of `place[index]`.
  MappedFile external(const Shape& place, size_t index) {
    if (!weights_) {
      const fs::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
      const std::string name = path_.filename().string() + ".weight";
      if (!fs::exists(folder / name))
        fail("{}: is missing; expected at least {} bytes", (folder / name).string(),
             end_of(place, place.size()));
      weights_.emplace(resolve_within(folder, name));
      model_.files.push_back(folder / name);
    }
    if (index >= place.size()) return weights_->part(0, 0);
    return weights_->part(end_of(place, index), place[index]);
  }

  std::optional<Tensor> blob(const TableView& table) {
    namespace field = blob_field;
    static const std::map<Type, std::pair<DType, int>> types{
        {Type::Float, {DType::Float32, field::Floats}},
        {Type::Half, {DType::Float16, field::UInt8s}},
        {Type::BFloat16, {DType::BFloat16, field::UInt8s}},
        {Type::UInt8, {DType::UInt8, field::UInt8s}},
        {Type::Int8, {DType::Int8, field::Int8s}},
        {Type::Int32, {DType::Int32, field::Int32s}}};
    const auto type = types.find(static_cast<Type>(table.scalar<int32_t>(field::Type, 1)));
    if (type == types.end()) return {};
    const auto [dtype, slot] = type->second;
    const Shape place = table.longs(field::External);
    const MappedFile data =
        place.size() > 1 ? external(place, 1) : table.vector(slot, bits_of(dtype) == 32 ? 4 : 1);
    return data.tensor(dtype, table.integers(field::Dims));
  }

  std::optional<Constant> convolution(const TableView& table, int32_t op_type) {
    namespace field = convolution_field;
    const std::optional<TableView> common = table.table(field::Common);
    if (!common) fail("has no description");
    const std::optional<TableView> quantized = table.table(field::Quantized);
    const Shape place = table.longs(field::External);
    for (size_t i = 1; i < std::min<size_t>(place.size(), 5); ++i) external(place, i);
    const MappedFile data = place.size() > 1 ? external(place, 1)
                            : quantized      ? quantized->vector(quantized_field::Buffer, 1)
                                             : table.vector(field::Weights, 4);
    if (data.size() == 0) return {};  // its weights are an input

    const auto size = [&](int slot) {
      return std::max<int64_t>(common->scalar<int32_t>(slot, 1), 1);
    };
    const int64_t rows =
        size(op_type == op::kDeconvolution.type ? common_field::Inputs : common_field::Outputs);
    const int64_t taps = size(common_field::KernelY) * size(common_field::KernelX);
    const auto inputs = [&](int64_t count) {
      if (count % rows != 0 || count / rows % taps != 0)
        fail("its {} weights do not suit its channels and its kernel", count);
      return count / rows / taps;
    };
    Constant constant{.role = Role::Convolution, .stored_bytes = static_cast<int64_t>(data.size())};
    const auto coding =
        static_cast<Coding>(quantized ? quantized->scalar<int32_t>(quantized_field::Coding) : 0);
    if (!quantized || coding == Coding::Half) {
      constant.values = flat(data, quantized ? DType::Float16 : DType::Float32);
    } else if (coding == Coding::Dense) {
      const StoredCodes codes = stored_codes(*quantized, data, place);
      constant.values = codes.decoded();
      constant.compression = codes.describe(rows, inputs(codes.count));
      constant.stored_bytes += codes.scales.size_bytes();
    } else {
      const int64_t count =
          coding == Coding::Sparse
              ? read_header(data, quantized->scalar<uint8_t>(quantized_field::WideDims) != 0, true)
                    .count
              : constant.stored_bytes;
      constant.values = Tensor::deferred(
          DType::Float32, {count}, []() -> Bytes { fail("only MNN can decode this weight"); });
      constant.compression = {coding == Coding::Sparse ? "sparse" : "int8", 8};
    }
    Shape shape{rows, inputs(constant.values.count()), size(common_field::KernelY),
                size(common_field::KernelX)};
    while (shape.size() > 2 && shape.back() == 1) shape.pop_back();
    constant.values = constant.values.reshaped(shape);
    return constant;
  }

  StoredCodes stored_codes(const TableView& table, const MappedFile& data, const Shape& place) {
    namespace field = quantized_field;
    Header header = read_header(data, table.scalar<uint8_t>(field::WideDims) != 0, false);
    const bool is_half = table.scalar<uint8_t>(field::ScalesAreHalf) != 0;
    const MappedFile scales =
        place.size() > 1
            ? external(place, 2)
            : table.vector(is_half ? field::HalfScales : field::Scales, is_half ? 2 : 4);
    const auto least = table.scalar<int32_t>(field::LeastCode);
    StoredCodes codes{
        .codes = flat(data.part(header.size_bytes, data.size() - header.size_bytes), DType::UInt8),
        .scales = flat(scales, is_half ? DType::Float16 : DType::Float32),
        .levels = std::move(header.levels),
        .count = header.count,
        .has_offsets = table.scalar<int32_t>(field::HasOffsets) != 0,
        .least_level = static_cast<float>(least == 0 ? INT8_MIN : std::min(least, 0)),
        .factor = table.scalar<float>(field::Factor)};
    codes.check();
    return codes;
  }

  /// See look_up.h.
  static Constant compressed_table(const std::map<Part, Tensor>& blobs, int64_t row_length) {
    if (!blobs.contains(Part::Codes) || !blobs.contains(Part::Scales))
      fail("lacks its codes or its scales");
    StoredCodes codes{blobs.at(Part::Codes), blobs.at(Part::Scales)};
    if (codes.codes.rank() != 2 || codes.scales.rank() != 3 || codes.codes.count() == 0)
      fail("its parts do not fit together");
    const auto table = blobs.find(Part::Levels);
    if (table == blobs.end()) {
      codes.levels.resize(256);
      std::iota(codes.levels.begin(), codes.levels.end(), INT8_MIN);
    } else {
      const Tensor& levels = table->second;
      if (levels.rank() != 2 || levels.count() == 0 || levels.count() > 2048)
        fail("its levels are not valid");
      const int64_t width = levels.shape()[1];
      const std::vector<float> entries = to_floats(levels);
      const int64_t count = std::min<int64_t>(levels.shape()[0], 1 << (8 / width));
      for (int64_t code = 0; code < count; ++code)
        codes.levels.push_back(entries[(code + 1) * width - 1]);
    }
    const int64_t rows = codes.codes.shape()[0];
    codes.row_length = row_length;
    codes.count = rows * codes.row_length;
    codes.has_offsets = codes.scales.shape()[2] == 2;
    codes.check();
    return {.values = codes.decoded().reshaped({rows, codes.row_length}),
            .role = Role::Table,
            .compression = codes.describe(rows, codes.row_length),
            .stored_bytes = codes.codes.size_bytes() + codes.scales.size_bytes() +
                            (table == blobs.end() ? 0 : table->second.size_bytes())};
  }

  static Constant assembled(const Holders& holders) {
    if (!holders.convolutions.empty()) {
      Constant whole = holders.convolutions.begin()->second;
      whole.stored_bytes = 0;
      std::vector<Tensor> parts;
      int64_t count = 0;
      for (const auto& [first, part] : holders.convolutions) {
        if (!parts.empty() && first != count) continue;
        parts.push_back(part.values);
        count += part.values.count();
        whole.stored_bytes += part.stored_bytes;
      }
      whole.values = joined(parts);
      return whole;
    }
    const auto values = holders.blobs.find(Part::Values);
    if (values == holders.blobs.end()) return compressed_table(holders.blobs, holders.row_length);
    return {.values = values->second,
            .role = holders.is_table && values->second.rank() == 2 ? Role::Table : Role::Other,
            .stored_bytes = values->second.size_bytes()};
  }

  fs::path path_;
  Model& model_;
  bool is_ours_;
  size_t op_count_ = 0;
  std::optional<MappedFile> weights_;
  std::map<std::string, Holders> holders_;
  std::vector<std::string> order_;
};

}  // namespace

void read_constants(const TableView& net, const fs::path& path, bool is_ours, Model& model) {
  ConstantReader reader(path, is_ours, model);
  reader.add_graph(net.tables(net_field::Ops));
  for (const TableView& graph : net.tables(net_field::Subgraphs))
    reader.add_graph(graph.tables(subgraph_field::Ops));
  reader.finish();
}

}  // namespace snugfit::mnn
