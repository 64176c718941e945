#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <functional>
#include <string>
#include <tuple>
#include <vector>

#include "api/option_table.h"
#include "base/tensor.h"
#include "model/model.h"

/// The private module `snugfit._core`. The package's Python code gives it its public face.
namespace snugfit::python {

namespace nb = nanobind;

/// Type, shape, strides in elements, and address. Python keeps the array alive during the call.
using ArrayView = std::tuple<std::string, Shape, Shape, uintptr_t>;
using Arrays = std::vector<std::pair<std::string, ArrayView>>;
using ByteArray = nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>;
/// Type, shape and bytes.
using ArrayData = std::tuple<std::string, Shape, ByteArray>;

Tensor borrow(const ArrayView& view);
/// Needs the GIL. The array keeps the bytes alive.
ByteArray byte_array(const Bytes& bytes);
/// `tensor` must hold its bytes already. Needs the GIL.
ArrayData array_data(const Tensor& tensor);
/// Needs the GIL.
std::vector<std::pair<std::string, ArrayData>> arrays_data(const std::vector<NamedTensor>& tensors);
/// Reads or computes a lazy tensor's bytes.
Tensor materialized(const Tensor& tensor);

/// For `Monitor::interrupted`: runs Python's signal handlers now and then.
std::function<bool()> signal_poller();

/// Python has checked the keywords against the same table.
Options options_from(const std::string& json, Command command);

void bind_commands(nb::module_& module);
void bind_arrays(nb::module_& module);
void bind_loaded_model(nb::module_& module);

}  // namespace snugfit::python
