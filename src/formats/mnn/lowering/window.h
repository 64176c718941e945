#pragma once

#include "formats/mnn/lowering/site.h"

namespace snugfit::mnn {

/// How a convolution or a pool moves over its input. Each list has an entry for each spatial axis.
struct Window {
  /// Throws unless the node's attributes suit the kernel.
  Window(const Site& site, Shape kernel_sizes);

  size_t axes() const { return kernel.size(); }
  int64_t span(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  /// Turns `auto_pad` into amounts, unless those depend on sizes that are unknown.
  void resolve_same_padding(const Site& site);
  /// Splits an amount between the two ends, as `auto_pad` says.
  void pad_evenly(size_t axis, int64_t total);
  Packed::Form form() const { return axes() == 1 ? Packed::Form::Sequence : Packed::Form::Image; }
  /// Its last two axes; or its only one, followed by one of size 1.
  Window plane() const;
  /// What `pads_same` adds before and after an axis whose size is known only at run time.
  std::pair<Value, Value> same_padding(size_t axis, Value size) const;

  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape before;
  Shape after;
  bool pads_same = false;
  bool pads_more_after = false;
};

}  // namespace snugfit::mnn
