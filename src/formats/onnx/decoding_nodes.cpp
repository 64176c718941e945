#include "formats/onnx/decoding_nodes.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "formats/onnx/decoding_record.h"
#include "graph/editing.h"

namespace snugfit::onnx_format {
namespace {

/// Adds the nodes that read one weight.
class Decoder {
 public:
  Decoder(const std::string& name, const Encoding& encoding, GraphBuilder& builder)
      : name_(name), encoding_(encoding), packed_(encoding), builder_(builder) {}

  /// The whole weight, from constants alone, so that the runtime computes it once, at load.
  void expand() {
    if (encoding_.scheme.is_float()) {
      builder_.cast(name_ + ".q", encoding_.decoded_type);
      return;
    }
    const Layout& layout = encoding_.layout;
    const std::vector<int> order = layout.order();
    Shape matrix_shape;
    Shape inverse(order.size());
    for (int i = 0; i < std::ssize(order); ++i) {
      matrix_shape.push_back(layout.shape()[order[i]]);
      inverse[order[i]] = i;
    }
    const std::string matrix = reshape(decode_rows(""), matrix_shape);
    if (!std::ranges::is_sorted(inverse)) builder_.add("Transpose", {matrix}, {{"perm", inverse}});
  }

  /// Decodes only the rows that are looked up.
  bool gather(const Node& node) {
    const Layout& layout = encoding_.layout;
    if (encoding_.scheme.is_float() || node.integer("axis", 0) != 0 || layout.out_axis() != 0 ||
        layout.in_axis() != 1 || !packed_.has_whole_byte_rows())
      return false;
    indices_shape_ = builder_.add("Shape", {node.input(1)});
    reshape_rows(decode_rows(node.input(1)), {layout.shape().begin() + 1, layout.shape().end()});
    return true;
  }

  /// `out_axis` is the axis of the stored weight along which the product's outputs lie.
  bool multiply(const std::string& input, int out_axis) {
    const Layout& layout = encoding_.layout;
    const int64_t block = packed_.kernel_block();
    const DType dtype = encoding_.decoded_type;
    if (block == 0 || out_axis != layout.out_axis() ||
        (dtype != DType::Float32 && dtype != DType::Float16))
      return false;
    // The scales must be stored as the op reads them: given computed ones, an unoptimized session
    // of ONNX Runtime 1.24 returns garbage.
    if (encoding_.table_type != dtype) return false;
    std::vector<std::string> inputs{input, name_ + ".q", name_ + ".s"};
    if (encoding_.scheme.asymmetric) inputs.push_back(name_ + ".z");
    // At level 4 the kernel rounds each block of activations to int8. That is fast, but in longer
    // blocks than these it costs more accuracy than the weights do.
    builder_.add("MatMulNBits", inputs,
                 {{"K", layout.columns()},
                  {"N", layout.rows()},
                  {"bits", int64_t{encoding_.scheme.bits}},
                  {"block_size", block},
                  {"accuracy_level", int64_t{block <= 32 ? 4 : 0}}});
    builder_.nodes.back().domain = "com.microsoft";
    builder_.graph().opsets.try_emplace("com.microsoft", 1);
    return true;
  }

 private:
  std::string reshape(const std::string& value, const Shape& shape) {
    return builder_.add("Reshape", {value, builder_.integers(shape)});
  }

  /// Keeps the axes that count rows: all of the weight's, or those of the indices.
  std::string reshape_rows(const std::string& value, Shape rest) {
    if (!indices_shape_.empty())
      return builder_.add("Reshape",
                          {value, builder_.add("Concat", {indices_shape_, builder_.integers(rest)},
                                               {{"axis", int64_t{0}}})});
    rest.insert(rest.begin(), encoding_.layout.rows());
    return reshape(value, rest);
  }

  std::string table_as(const std::string& table, DType dtype) {
    return encoding_.table_type == dtype ? table : builder_.cast(table, dtype);
  }

  std::string first_of(const std::string& value, int64_t count, int64_t axis) {
    return builder_.add("Slice", {value, builder_.integers({0}), builder_.integers({count}),
                                  builder_.integers({axis})});
  }

  /// Each byte becomes its codes, along a new last axis, by look-up in a table that weights share.
  std::string unpack(const std::string& bytes, int per_byte, DType dtype) {
    if (per_byte == 1) return builder_.cast(bytes, dtype);
    const std::string table = fmt::format("snugfit.unpack{}.{}", per_byte, dtype);
    if (!builder_.graph().constants.contains(table)) {
      const int base = per_byte == 5 ? 3 : 1 << (8 / per_byte);
      std::vector<uint8_t> digits;
      for (int byte = 0; byte < 256; ++byte)
        for (int i = 0, rest = byte; i < per_byte; ++i, rest /= base) digits.push_back(rest % base);
      builder_.graph().constants[table] =
          Tensor::of(DType::UInt8, {256, per_byte}, std::move(digits));
    }
    return builder_.add("Gather",
                        {builder_.cast(table, dtype), builder_.cast(bytes, DType::Int32)});
  }

  /// As [rows, blocks, block], in the decoded type. With `indices`, only those rows.
  std::string decode_rows(const std::string& indices) {
    const Layout& layout = encoding_.layout;
    const bool palette = encoding_.scheme.has_palettes();
    const int64_t blocks = encoding_.scale_columns();
    const auto rows_of = [&](const std::string& table, int64_t rows) {
      return indices.empty() || (rows == 1 && layout.rows() > 1)
                 ? table
                 : builder_.add("Gather", {table, indices});
    };
    // A table with one row applies to all.
    const auto broadcast = [&](const std::string& table) {
      const int64_t rows = encoding_.scale_rows();
      return rows_of(
          reshape(table, rows == 1 && layout.rows() > 1 ? Shape{1, 1} : Shape{rows, blocks, 1}),
          rows);
    };
    const DType code_type = palette ? DType::Int32 : DType::Float32;
    std::string values;
    for (const auto& [suffix, bits, lowest_bit, per_byte] : packed_.planes()) {
      std::string plane = unpack(rows_of(name_ + suffix, layout.rows()), per_byte, code_type);
      if (!packed_.has_whole_byte_rows()) plane = first_of(reshape(plane, {-1}), layout.count(), 0);
      plane = reshape_rows(plane, {blocks, layout.columns() / blocks});
      if (lowest_bit > 0)
        plane = builder_.add(
            "Mul", {plane, builder_.scalar(code_type, static_cast<float>(1 << lowest_bit))});
      values = values.empty() ? plane : builder_.add("Add", {values, plane});
    }
    if (encoding_.palette_count() > 1)
      values = builder_.add("Add", {values, rows_of(palette_starts(), layout.rows())});
    values =
        palette ? builder_.add("Gather", {table_as(name_ + ".p", DType::Float32), values})
                : builder_.add(
                      "Sub",
                      {values, encoding_.scheme.asymmetric
                                   ? broadcast(zeros())
                                   : builder_.scalar(DType::Float32,
                                                     static_cast<float>(encoding_.middle_code()))});
    if (encoding_.scale_count() > 0)
      values = builder_.add("Mul", {values, broadcast(table_as(name_ + ".s", DType::Float32))});
    return encoding_.decoded_type == DType::Float32 ? values
                                                    : builder_.cast(values, encoding_.decoded_type);
  }

  std::string zeros() {
    if (!packed_.has_nibble_zeros()) return builder_.cast(name_ + ".z", DType::Float32);
    return first_of(reshape(unpack(name_ + ".z", 2, DType::Float32), {encoding_.scale_rows(), -1}),
                    encoding_.scale_columns(), 1);
  }

  /// For each row, where its palette starts among all of them.
  std::string palette_starts() {
    const auto integer = [&](int64_t value) {
      return builder_.constant(
          builder_.prefix + "/integer",
          Tensor::of(DType::Int32, {}, std::vector{static_cast<int32_t>(value)}));
    };
    const int64_t rows = encoding_.layout.rows();
    const std::string row = builder_.add("Range", {integer(0), integer(rows), integer(1)});
    const std::string group = builder_.add("Div", {row, integer(rows / encoding_.palette_count())});
    return reshape(builder_.add("Mul", {group, integer(encoding_.levels())}), {rows, 1, 1});
  }

  const std::string& name_;
  const Encoding& encoding_;
  const PackedWeight packed_;
  GraphBuilder& builder_;
  std::string indices_shape_;
};

class Rewriter {
 public:
  Rewriter(Graph& graph, const Encodings& encodings, bool standard_ops)
      : graph_(graph), encodings_(encodings), standard_ops_(standard_ops) {}

  void run() {
    replace_consumers();
    remove_unread_transposes();
    expand_what_is_still_read();
    record_decoding(graph_, encodings_, replaced_);
  }

 private:
  void mark(std::vector<Node>& nodes) {
    for (Node& node : nodes) node.name = fmt::format("{}{}", kDecodingPrefix, ++node_count_);
  }

  /// MatMul by the weight or its transpose, or a Gemm that is no more than that and a bias.
  bool replace_product(const Node& node, const GraphIndex& index, GraphBuilder& builder) const {
    const bool gemm = node.is("Gemm") && node.integer("transA", 0) == 0 &&
                      node.get("alpha", 1.0F) == 1 && node.get("beta", 1.0F) == 1;
    if (standard_ops_ || !(gemm || node.is("MatMul"))) return false;
    const Node* transpose = index.producer(node.input(1), "Transpose");
    if (transpose != nullptr && transpose->get("perm", Shape{1, 0}) != Shape{1, 0}) return false;
    const auto weight = encodings_.find(transpose != nullptr ? transpose->input(0) : node.input(1));
    const bool transposed = (transpose != nullptr) != (node.integer("transB", 0) != 0);
    if (weight == encodings_.end() || !Decoder(weight->first, weight->second, builder)
                                           .multiply(node.input(0), transposed ? 0 : 1))
      return false;
    // libonnx knows nothing of this op, so its type is declared.
    const std::string product = builder.nodes.back().output();
    graph_.types[node.input(2).empty() ? node.output() : product].dtype =
        weight->second.decoded_type;
    if (!node.input(2).empty()) builder.add("Add", {product, node.input(2)});
    return true;
  }

  void replace_consumers() {
    const GraphIndex index(graph_);
    rewrite_nodes(graph_, [&](const Node& node, GraphBuilder& builder) {
      builder.prefix = "decode";
      const auto table = node.is("Gather") ? encodings_.find(node.input(0)) : encodings_.end();
      if (!(table != encodings_.end() ? Decoder(table->first, table->second, builder).gather(node)
                                      : replace_product(node, index, builder)))
        return false;
      builder.name_last_output(node.output());
      mark(builder.nodes);
      Node& original = replaced_.emplace_back(node);
      if (const Node* transpose = index.producer(node.input(1), "Transpose");
          transpose != nullptr && table == encodings_.end()) {
        original.inputs[1] = transpose->input(0);
        original.attributes[std::string(kTransposedMark)] = int64_t{1};
      }
      return true;
    });
  }

  void remove_unread_transposes() {
    const GraphIndex index(graph_);
    rewrite_nodes(graph_, [&](const Node& node, GraphBuilder&) {
      return node.is("Transpose") && encodings_.contains(node.input(0)) &&
             index.users(node.output()).empty() && !index.is_output(node.output());
    });
  }

  void expand_what_is_still_read() {
    const GraphIndex index(graph_);
    GraphBuilder builder(graph_);
    builder.prefix = "decode";
    for (const auto& [name, encoding] : encodings_) {
      graph_.constants.erase(name);
      if (index.users(name).empty() && !index.is_output(name)) continue;
      Decoder(name, encoding, builder).expand();
      builder.name_last_output(name);
    }
    mark(builder.nodes);
    graph_.main.nodes.insert(graph_.main.nodes.begin(), builder.nodes.begin(), builder.nodes.end());
  }

  Graph& graph_;
  const Encodings& encodings_;
  bool standard_ops_;
  std::vector<Node> replaced_;
  int64_t node_count_ = 0;
};

}  // namespace

std::vector<Entry> stored_parts(const Encoding& encoding) {
  if (encoding.scheme.is_float()) return {{".q", DType::Float16, encoding.layout.shape()}};
  return PackedWeight(encoding).entries();
}

void add_decoding_nodes(Graph& graph, const Encodings& encodings, bool standard_ops) {
  if (encodings.empty()) return;
  GraphBuilder names(graph);
  for (const auto& [name, encoding] : encodings)
    for (const Entry& part : stored_parts(encoding))
      if (names.fresh(name + part.name) != name + part.name)
        fail(
            "has a value named \"{}{}\", which a part of the compressed \"{}\" needs; leave that "
            "weight as it is with --set",
            name, part.name, name);
  Rewriter(graph, encodings, standard_ops).run();
}

}  // namespace snugfit::onnx_format
