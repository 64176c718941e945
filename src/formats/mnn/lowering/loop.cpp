#include "formats/mnn/lowering/loop.h"

namespace snugfit::mnn {
namespace {

/// MNN stacks the steps' outputs outside the model's own backend, and reads them as fp32. It
/// computes reductions in fp32 at any precision, so one over a single value converts them.
Value stackable(Value x) {
  return x.is_float ? reduce(Reduction::Sum, unsqueeze(x, {0}), {0}, false) : x;
}

Values at_least_one_step(const Loop& loop, Value condition, Lowerer& lowerer) {
  // MNN overwrites its own counter in place, and a backend that has copied it, as the fp16 one
  // does, never sees it change. So the count is a carried value too.
  Values carried{lowerer.builder.scalar(0, false)};
  carried.insert(carried.end(), loop.carried.begin(), loop.carried.end());
  const auto body = [&](Values arguments) {
    const Value step = arguments[0] = arguments[2];
    arguments.erase(arguments.begin() + 2);
    lowerer.loop_steps.push_back(step);
    Values results = loop.body(arguments);
    lowerer.loop_steps.pop_back();
    if (!loop.condition) results.front() = arguments[1];
    results.insert(results.begin() + 1, step + 1);
    for (size_t i = 1 + carried.size(); i < results.size(); ++i) results[i] = stackable(results[i]);
    return results;
  };
  Values results = lowerer.builder.loop(loop.steps, condition, carried, body);
  results.erase(results.begin());
  return results;
}

}  // namespace

Values lower(const Loop& loop, Lowerer& lowerer) {
  Builder& builder = lowerer.builder;
  const Value condition = loop.condition ? loop.condition : builder.scalar(1, false);
  if (loop.makes_a_step || loop.empty_shapes.empty())
    return at_least_one_step(loop, condition, lowerer);
  // MNN crashes if it has nothing to stack.
  Values stepped;
  const auto with_steps = [&] { return stepped = at_least_one_step(loop, condition, lowerer); };
  const auto without_steps = [&] {
    Values results = loop.carried;
    for (const Value& shape : loop.empty_shapes)
      results.push_back(fill(shape, builder.scalar(0, stepped.at(results.size()).is_float)));
    return results;
  };
  const Value starts = binary(Binary::BitAnd, loop.steps > 0, condition);
  return builder.branch(starts, loop.carried.size() + loop.empty_shapes.size(), with_steps,
                        without_steps);
}

}  // namespace snugfit::mnn
