#include <algorithm>

#include "base/error.h"
#include "formats/mnn/lowering/rules.h"
#include "graph/loop.h"

namespace snugfit::mnn {
namespace {

void give_out(const Site& site, const Values& results) {
  for (size_t i = 0; i < results.size(); ++i) site.out(results[i], i);
}

/// The shape of a stack after no steps. A size that is not known is 0.
Value empty_shape(const Site& site, const std::vector<LoopView::Size>& sizes) {
  Values shape{site.builder.integers({0})};
  for (const auto& [known, input, axis] : sizes)
    shape.push_back(input ? sizes_of(site.in(*input), axis, axis + 1)
                          : site.builder.integers({std::max<int64_t>(known, 0)}));
  return concat(shape);
}

/// MNN stacks the steps' outputs outside the model's own backend, and reads them as fp32. It
/// computes reductions in fp32 at any precision, so one over a single value converts them.
Value stackable(Value x) {
  return x.is_float ? reduce(Reduction::Sum, unsqueeze(x, {0}), {0}, false) : x;
}

/// Gives the last carried values, and then the stacks.
Values at_least_one_step(const Site& site, const Body& body, Value steps, Value condition,
                         Values carried) {
  // MNN overwrites its own counter in place, and a backend that has copied it, as the fp16 one
  // does, never sees it change. So the count is a carried value too.
  carried.insert(carried.begin(), site.builder.scalar(0, false));
  Values results = site.builder.loop(steps, condition, carried, [&](Values arguments) {
    const Value step = arguments[0] = arguments[2];
    arguments.erase(arguments.begin() + 2);
    site.lowerer.loop_steps.push_back(step);
    Values next = site.lowerer.lower(body, arguments);
    site.lowerer.loop_steps.pop_back();
    if (!site.has(1)) next.front() = arguments[1];
    next.insert(next.begin() + 1, step + 1);
    for (size_t i = 1 + carried.size(); i < next.size(); ++i) next[i] = stackable(next[i]);
    return next;
  });
  results.erase(results.begin());
  return results;
}

}  // namespace

void lower_if(const Site& site) {
  const Body& then_body = body_of(site.node, "then_branch", 0, site.node.outputs.size());
  const Body& else_body = body_of(site.node, "else_branch", 0, site.node.outputs.size());
  give_out(site, site.builder.branch(
                     site.in(0), then_body.outputs.size(),
                     [&] { return site.lowerer.lower(then_body, {}); },
                     [&] { return site.lowerer.lower(else_body, {}); }));
}

void lower_loop(const Site& site) {
  const LoopView loop(site);
  Builder& builder = site.builder;
  const Value steps = site.has(0) ? site.bound(0) : builder.scalar(INT32_MAX, false);
  const Value condition = site.has(1) ? site.in(1) : builder.scalar(1, false);
  Values carried;
  for (size_t i = 0; i < loop.carried; ++i) carried.push_back(site.in(2 + i));
  Values stepped;
  const auto with_steps = [&] {
    return stepped = at_least_one_step(site, loop.body, steps, condition, carried);
  };
  const bool makes_a_step =
      (!site.has(0) || site.scalar(0) > 0) && (!site.has(1) || site.scalar(1) > 0);
  if (makes_a_step || loop.stacked.empty()) return give_out(site, with_steps());
  // MNN crashes if it has nothing to stack.
  const auto without_steps = [&] {
    Values results = carried;
    for (const auto& sizes : loop.stacked) {
      const Value shape = sizes ? empty_shape(site, *sizes) : builder.integers({0});
      results.push_back(fill(shape, builder.scalar(0, stepped.at(results.size()).is_float)));
    }
    return results;
  };
  const Value starts = binary(Binary::BitAnd, steps > 0, condition);
  give_out(site,
           builder.branch(starts, carried.size() + loop.stacked.size(), with_steps, without_steps));
}

}  // namespace snugfit::mnn
