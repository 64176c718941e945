#include "formats/mnn/write.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/bit_packing.h"
#include "base/error.h"
#include "base/strided.h"
#include "formats/mnn/approximate_gelus.h"
#include "formats/mnn/look_up.h"
#include "formats/mnn/metadata.h"
#include "formats/mnn/ops.h"
#include "formats/mnn/runtime_needs.h"

namespace snugfit::mnn {
namespace {

constexpr int64_t kLargestFile = int64_t{2000} << 20;
constexpr int64_t kVectorAlignment = 16;

/// Bytes of a constant that are stored once, however many ops use them.
struct Piece {
  Rows rows;
  Part part;
  bool has_header;
  int64_t element_bytes;
  Slot slot;
};

class FileLayout {
 public:
  FileLayout(const Lowered& model, const std::vector<Assignment>& assignments, bool is_external)
      : model_(model), assignments_(assignments), is_external_(is_external), net_(model.net) {
    draft_.add_file();
    if (is_external)
      draft_.add_located_file([](const fs::path& output) { return output.string() + ".weight"; });
    draft_.constant_bytes.resize(assignments.size());
    for (const Subgraph& graph : net_.graphs)
      for (const Op& op : graph.ops)
        if (op.is_convolution() && op.rows) convolved_.insert(*op.rows);
  }

  Draft run(const std::string& biz_code) {
    approximate_gelus(net_, [&](size_t constant) { return is_encoded(constant); });
    expand_look_ups();
    std::vector<Table> subgraphs;
    // MNN must have loaded a graph before one that calls it.
    for (size_t i = net_.graphs.size(); i-- > 1;) subgraphs.push_back(subgraph_table(i));
    Table root = main_table();
    root.text(net_field::BizCode, biz_code.empty() ? "MNN" : biz_code);
    if (!subgraphs.empty()) root.tables(net_field::Subgraphs, std::move(subgraphs));
    place(serialize(root));
    add_tasks();
    draft_.minimum_runtime = minimum_runtime();
    return std::move(draft_);
  }

 private:
  bool is_encoded(size_t constant) const { return assignments_[constant].action == Action::Encode; }
  CodedForm form_of(const Rows& rows) const {
    return {assignments_[rows.constant].encoding, rows.count};
  }
  const Tensor& values_of(size_t constant) const {
    const Assignment& assignment = assignments_[constant];
    return assignment.action == Action::Cast ? assignment.values
                                             : model_.constants[constant].values;
  }
  int64_t elements_in_row(size_t constant) const {
    const std::optional<Layout>& layout = model_.constants[constant].layout;
    return layout ? layout->columns() : 0;
  }
  bool shares_codes(const Rows& rows) const {
    return convolved_.contains(rows) && form_of(rows).columns() * form_of(rows).bits() % 8 == 0;
  }

  void expand_look_ups() {
    Builder builder(net_);
    for (const std::string& name : net_.tensor_names) builder.reserve_name(name);
    for (size_t i = 0; i < net_.graphs.size(); ++i) {
      builder.resume(i);
      std::vector<Op>& ops = net_.graphs[i].ops;
      for (Op& op : std::exchange(ops, {})) {
        if (op.kind != op::kGather || !op.rows) {
          ops.push_back(std::move(op));
          continue;
        }
        builder.prefix = net_.tensor_names[op.outputs.front()];
        const Value indices{&builder, op.inputs.front(), false};
        if (is_encoded(op.rows->constant))
          look_up_rows(indices, op.rows->constant, form_of(*op.rows), shares_codes(*op.rows));
        else
          gather(builder.add({.kind = op::kConst, .rows = op.rows}, {}, {true}).front(), indices,
                 0);
        ops.back().outputs = op.outputs;
      }
    }
  }

  int64_t size_of(const Piece& piece) const {
    const size_t constant = piece.rows.constant;
    if (piece.part == Part::Values) {
      const Tensor& values = values_of(constant);
      return piece.rows.count == 0
                 ? values.size_bytes()
                 : bytes_for(values.dtype(), piece.rows.count * elements_in_row(constant));
    }
    const CodedForm form = form_of(piece.rows);
    if (piece.part == Part::Scales) return form.scale_bytes();
    if (piece.part == Part::Levels) return 4 * element_count(look_up_levels_shape(form.bits()));
    return piece.has_header
               ? form.header_bytes() + packed_size(form.rows * form.columns(), form.bits())
               : form.rows * form.row_bytes();
  }

  size_t new_piece(Piece piece) {
    piece.slot = is_external_ ? draft_.reserve(1, size_of(piece)) : Slot{0, 0, size_of(piece)};
    draft_.constant_bytes[piece.rows.constant] += piece.slot.size;
    pieces_.push_back(piece);
    return pieces_.size() - 1;
  }

  size_t piece(const Rows& rows, Part part, int64_t element_bytes, bool has_header = false) {
    if (is_external_) element_bytes = 1;
    const auto [known, is_new] = numbers_.try_emplace({rows, part, element_bytes, has_header});
    if (!is_new) return known->second;
    known->second = new_piece({rows, part, has_header, element_bytes});
    // In a weight file, a convolution's scales follow its codes.
    if (is_external_ && has_header)
      numbers_[{rows, Part::Scales, 1, false}] = new_piece({rows, Part::Scales, false, 1});
    return known->second;
  }

  Table quantized_table(const Op& op, Table& convolution) {
    namespace field = quantized_field;
    const CodedForm form = form_of(*op.rows);
    const bool is_half = form.encoding.table_type == DType::Float16;
    Table table;
    // A least code of 1 says that an offset belongs to the level 0. The factor defaults to 0.
    table.integer(field::Coding, fmt::underlying(Coding::Dense))
        .real(field::Factor, 1)
        .integer(field::Bits, form.bits())
        .integer(field::LeastCode, 1)
        .integer(field::HasOffsets, form.has_offsets() ? form.blocks() : 0)
        .flag(field::WideDims, form.has_wide_dims())
        .flag(field::ScalesAreHalf, is_half);
    if (is_half) draft_.minimum_os = {6, "MNN 3.6"};
    has_half_scales_ = has_half_scales_ || is_half;
    const size_t codes = piece(*op.rows, Part::Codes, 1, true);
    const size_t scales = piece(*op.rows, Part::Scales, is_half ? 2 : 4);
    if (is_external_)
      convolution.longs(
          convolution_field::External,
          {pieces_[codes].slot.offset, pieces_[codes].slot.size, pieces_[scales].slot.size, 0, 0});
    else
      table.large_vector(field::Buffer, codes)
          .large_vector(is_half ? field::HalfScales : field::Scales, scales);
    return table;
  }

  Table convolution_table(const Op& op) {
    namespace field = convolution_field;
    Table table;
    table.table(field::Common, op.parameters);
    if (!op.rows) return table;
    const bool is_float32 =
        !is_encoded(op.rows->constant) && values_of(op.rows->constant).dtype() == DType::Float32;
    if (is_float32 && is_external_) {  // here the bias must follow the weights
      const Slot weights = pieces_[new_piece({*op.rows, Part::Values, false, 1})].slot;
      const Slot bias = draft_.append(1, std::string(text_of(bytes_of(op.bias))));
      return table.longs(field::External, {weights.offset, weights.size, bias.size});
    }
    table.reals(field::Bias, op.bias);
    if (is_float32) return table.large_vector(field::Weights, piece(*op.rows, Part::Values, 4));
    if (is_encoded(op.rows->constant))
      return table.table(field::Quantized, quantized_table(op, table));
    Table halves = Table().integer(quantized_field::Coding, fmt::underlying(Coding::Half));
    const size_t values = piece(*op.rows, Part::Values, 1);
    if (is_external_)
      table.longs(field::External,
                  {pieces_[values].slot.offset, pieces_[values].slot.size, 0, 0, 0});
    else
      halves.large_vector(quantized_field::Buffer, values);
    return table.table(field::Quantized, std::move(halves));
  }

  Table blob_table(const Op& op) {
    namespace field = blob_field;
    Table table = op.parameters;
    table.byte(field::Order, fmt::underlying(op.order));
    if (op.literal) {
      const bool is_real = op.literal->dtype() == DType::Float32;
      return table.integers(field::Dims, op.literal->shape())
          .integer(field::Type, fmt::underlying(is_real ? Type::Float : Type::Int32))
          .vector(is_real ? field::Floats : field::Int32s, op.literal->bytes().span(), 4);
    }
    const Rows& rows = *op.rows;
    DType dtype = op.part == Part::Codes    ? DType::UInt8
                  : op.part == Part::Scales ? form_of(rows).encoding.table_type
                                            : DType::Float32;
    if (op.part == Part::Values) {
      dtype = values_of(rows.constant).dtype();
      table
          .integer(field::Type, fmt::underlying(dtype == DType::Float16 ? Type::Half : Type::Float))
          .integers(field::Dims, rows.count == 0
                                     ? values_of(rows.constant).shape()
                                     : Shape{rows.count, elements_in_row(rows.constant)});
    }
    const bool is_real = dtype == DType::Float32;
    const size_t number =
        piece(rows, op.part, is_real ? 4 : 1, op.part == Part::Codes && shares_codes(rows));
    if (!is_external_) return table.large_vector(is_real ? field::Floats : field::UInt8s, number);
    // MNN takes halves from the weight file only if it finds some here as well.
    if (dtype == DType::Float16) table.vector(field::UInt8s, bytes_of(std::array<uint8_t, 2>{}), 1);
    return table.longs(field::External, {pieces_[number].slot.offset, pieces_[number].slot.size});
  }

  Table parameter_table(const Op& op) {
    if (op.is_convolution()) return convolution_table(op);
    if (op.kind == op::kConst) return blob_table(op);

    return op.parameters;
  }

  std::string name_of(const Op& op) const {
    if (!op.rows) return net_.tensor_names[op.outputs.front()] + std::string(op.name_suffix);
    return fmt::format("{}#{} {} {} {}", model_.constants[op.rows->constant].name,
                       kPartNames.at(fmt::underlying(op.part)),
                       op.rows->first * elements_in_row(op.rows->constant),
                       elements_in_row(op.rows->constant), op.outputs.front());
  }

  /// Each graph numbers its own tensors.
  struct Numbering {
    std::map<TensorId, int64_t> numbers;
    std::vector<std::string> names;
  };

  Shape numbered(const std::vector<TensorId>& tensors, Numbering& numbering) const {
    Shape numbers;
    for (const TensorId id : tensors) {
      const auto [known, is_new] = numbering.numbers.emplace(id, std::ssize(numbering.names));
      if (is_new) numbering.names.push_back(net_.tensor_names[id]);
      numbers.push_back(known->second);
    }
    return numbers;
  }

  std::vector<Table> op_tables(const Subgraph& graph, Numbering& numbering) {
    std::vector<Table> tables;
    for (const Op& op : graph.ops) {
      Table& table = tables.emplace_back();
      table.integer(op_field::Type, op.kind.type)
          .text(op_field::Name, name_of(op))
          .byte(op_field::Order, fmt::underlying(op.order));
      if (!op.inputs.empty()) table.integers(op_field::Inputs, numbered(op.inputs, numbering));
      table.integers(op_field::Outputs, numbered(op.outputs, numbering));
      if (op.kind.parameters != 0)
        table.byte(op_field::ParameterTag, op.kind.parameters)
            .table(op_field::Parameters, parameter_table(op));
    }
    return tables;
  }

  Table subgraph_table(size_t index) {
    namespace field = subgraph_field;
    const Subgraph& graph = net_.graphs[index];
    Numbering numbering;
    Table table;
    table.text(field::Name, Net::graph_name(index)).tables(field::Ops, op_tables(graph, numbering));
    table.integers(field::Inputs, numbered(graph.inputs, numbering))
        .integers(field::Outputs, numbered(graph.outputs, numbering));
    return table.texts(field::TensorNames, numbering.names);
  }

  Table main_table() {
    Numbering numbering;
    std::vector<std::string> outputs;
    for (const Port& port : model_.outputs) outputs.push_back(port.name);
    Table extra_info = Table().text(extra_field::Name, std::string(kProducer));
    add_metadata(model_.metadata, extra_info);
    Table table;
    table.tables(net_field::Ops, op_tables(net_.graphs.front(), numbering));
    table.texts(net_field::TensorNames, numbering.names)
        .texts(net_field::OutputNames, outputs)
        .byte(net_field::Source, kSourceIsOnnx)
        .table(net_field::ExtraInfo, std::move(extra_info));
    return table;
  }

  Version minimum_runtime() const {
    RuntimeNeeds needs;
    needs.has_subgraphs = net_.graphs.size() > 1;
    needs.has_half_scales = has_half_scales_;
    for (const Op& op : net_.graphs.front().ops) needs.add_op(op.kind.type, op.inputs, op.outputs);
    return needs.version();
  }

  void place(Structure structure) {
    const Slot head = draft_.reserve(0, std::ssize(structure.bytes));
    std::vector<std::pair<Slot, uint32_t>> lengths;
    for (size_t i = 0; !is_external_ && i < pieces_.size(); ++i) {
      Slot& slot = pieces_[i].slot;
      draft_.reserve(0, 4);
      slot = draft_.reserve(0, slot.size, kVectorAlignment);
      lengths.emplace_back(Slot{0, slot.offset - 4, 4}, slot.size / pieces_[i].element_bytes);
      structure.place(i, slot.offset - 4);
    }
    draft_.add_first_step(
        [head, bytes = Bytes::owning(std::move(structure.bytes)), lengths](const Sink& sink) {
          sink.put(head, bytes.span());
          for (const auto& [slot, length] : lengths) sink.put(slot, bytes_of(std::array{length}));
        });
  }

  static void put_values(const Sink& sink, const Tensor& values,
                         const std::optional<Layout>& layout, const std::vector<Piece>& pieces) {
    const Bytes bytes = (layout ? permuted(values, layout->order()) : values).bytes();
    for (const Piece& piece : pieces) {
      const int64_t start =
          layout ? bytes_for(values.dtype(), piece.rows.first * layout->columns()) : 0;
      sink.put(piece.slot, bytes.span().subspan(start, piece.slot.size));
    }
  }

  static void put_encoded(const Sink& sink, const Encoded& encoded,
                          const std::vector<Piece>& pieces) {
    for (const auto& [rows, part, has_header, element_bytes, slot] : pieces) {
      const CodedForm form(encoded.encoding, rows.count);
      const int64_t skipped = has_header ? form.header_bytes() : 0;
      if (has_header) sink.put({slot.file, slot.offset, skipped}, form.header(encoded).span());
      const Bytes bytes = part == Part::Scales   ? form.scales(encoded, rows.first)
                          : part == Part::Levels ? look_up_levels(encoded)
                                                 : form.codes(encoded, rows.first, !has_header);
      sink.put({slot.file, slot.offset + skipped, slot.size - skipped}, bytes.span());
    }
  }

  void add_tasks() {
    std::map<size_t, std::vector<Piece>> by_constant;
    for (const Piece& piece : pieces_) by_constant[piece.rows.constant].push_back(piece);
    for (const auto& [index, own] : by_constant) {
      const Constant& constant = model_.constants[index];
      if (constant.values.count() > INT32_MAX)
        fail("tensor \"{}\" is too large for MNN's 32-bit sizes", constant.name);
      if (is_encoded(index))
        draft_.add_task(constant.values.count(),
                        [&assignment = assignments_[index], pieces = own](const Sink& sink) {
                          put_encoded(sink, assignment.encode(), pieces);
                        });
      else
        draft_.add_task(constant.values.count(),
                        [values = values_of(index), layout = constant.layout, pieces = own](
                            const Sink& sink) { put_values(sink, values, layout, pieces); });
    }
  }

  const Lowered& model_;
  const std::vector<Assignment>& assignments_;
  bool is_external_;
  bool has_half_scales_ = false;
  Net net_;
  Draft draft_;
  std::set<Rows> convolved_;
  std::vector<Piece> pieces_;
  std::map<std::tuple<Rows, Part, int64_t, bool>, size_t> numbers_;
};

}  // namespace

Draft lay_out_file(const Lowered& model, const std::vector<Assignment>& assignments,
                   const std::string& biz_code) {
  Draft draft = FileLayout(model, assignments, false).run(biz_code);
  if (draft.size_bytes() <= kLargestFile) return draft;
  draft = FileLayout(model, assignments, true).run(biz_code);
  if (draft.file_size(0) > kLargestFile) fail("is too large for MNN even without its weights");
  return draft;
}

}  // namespace snugfit::mnn
