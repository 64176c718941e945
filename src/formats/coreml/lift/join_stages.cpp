#include "formats/coreml/lift/join_stages.h"

#include <algorithm>

#include "base/error.h"
#include "formats/coreml/package.h"
#include "formats/coreml/pipeline.h"

namespace snugfit::coreml {
namespace {

class Joiner {
 public:
  Joiner(const Package& package, GraphBuilder& builder) : package_(package), builder_(builder) {}

  Block run() && {
    // The pipeline's own names are taken first, so that no stage's values get them.
    const pb::Description& description = package_.spec->description();
    Values values;
    for (const pb::Feature& input : description.inputs())
      values[input.name()] = block_.inputs.emplace_back(Var{builder_.fresh(input.name())});
    untyped_ = block_.inputs;
    std::vector<std::string> ports;
    for (const pb::Feature& output : description.outputs())
      ports.push_back(builder_.fresh(output.name()));

    run_stages(*pipeline_of(*package_.spec), values);
    if (!untyped_.empty())
      fail("no stage of its pipeline takes the input \"{}\"", untyped_[0].name);
    for (int i = 0; i < description.outputs_size(); ++i) {
      const Var& value = find(values, description.outputs(i).name());
      if (value.dtype != DType::String)  // a classifier's label is left out
        pass(value, block_.outputs.emplace_back(Var{ports[i], value.dtype, value.shape}));
    }
    return std::move(block_);
  }

 private:
  /// What a stage can read, by the names in the models' descriptions.
  using Values = std::map<std::string, Var>;

  /// An input of the pipeline gets the type that its first reader declares.
  Var find(const Values& values, const std::string& name, const Var* reader = nullptr) {
    const auto found = values.find(name);
    if (found == values.end()) fail("nothing in its pipeline gives \"{}\"", name);
    const auto input = std::ranges::find(block_.inputs, found->second.name, &Var::name);
    if (input == block_.inputs.end()) return found->second;
    const auto is_this = [&](const Var& var) { return var.name == input->name; };
    if (reader != nullptr && std::erase_if(untyped_, is_this) > 0)
      *input = {input->name, reader->dtype, reader->shape};
    return *input;
  }

  /// Core ML converts the element type between stages, and gives a scalar the shape [1].
  void pass(Var from, const Var& to) {
    if (from.shape.empty() && to.rank() == 1) {
      const Var axes{builder_.constant("axes", int_vector({0})), DType::Int32, {1}};
      const Var vector{builder_.fresh(from.name), from.dtype, {1}};
      block_.ops.push_back({"expand_dims", {{"x", {from}}, {"axes", {axes}}}, {}, {vector}});
      from = vector;
    }
    if (from.dtype == DType::String || !may_be_equal(from.shape, to.shape))
      fail("\"{}\" does not have the type that the next stage of its pipeline takes", from.name);
    block_.ops.push_back({from.dtype == to.dtype ? "identity" : "cast", {{"x", {from}}}, {}, {to}});
  }

  void run_program(const pb::Model& stage, Values& values) {
    if (!stage.description().states().empty()) fail("a stage of its pipeline has a state");
    Function function = read_default_function(package_, stage, builder_);
    for (const auto& [name, input] : function.inputs) pass(find(values, name, &input), input);
    std::ranges::move(function.block.ops, std::back_inserter(block_.ops));
    for (const auto& [name, output] : function.outputs) values[name] = output;
  }

  void run_stages(const pb::Pipeline& pipeline, Values& values) {
    for (int i = 0; i < pipeline.models_size(); ++i) {
      const pb::Model& stage = pipeline.models(i);
      if (stage.has_program()) {
        run_program(stage, values);
      } else if (const pb::Pipeline* nested = pipeline_of(stage)) {
        Values inner = values;
        run_stages(*nested, inner);
        for (const pb::Feature& output : stage.description().outputs())
          values[output.name()] = find(inner, output.name());
      } else {
        fail(
            "stage {} of its pipeline is no ML Program, so the pipeline can be inspected and "
            "compressed but not run or converted",
            i + 1);
      }
    }
  }

  const Package& package_;
  GraphBuilder& builder_;
  Block block_;
  std::vector<Var> untyped_;  ///< the pipeline's inputs that no stage has read yet
};

}  // namespace

Block join_stages(const Package& package, GraphBuilder& builder) {
  return Joiner(package, builder).run();
}

}  // namespace snugfit::coreml
