#include <nanobind/stl/string.h>

#include <chrono>

#include "base/error.h"
#include "base/strided.h"
#include "base/text.h"
#include "python/bindings.h"
#include "snugfit/snugfit.h"

namespace snugfit::python {

Tensor borrow(const ArrayView& view) {
  const auto& [type_name, shape, strides, address] = view;
  const std::optional<DType> dtype = dtype_named(type_name);
  if (!dtype || bits_of(*dtype) < 8) fail("arrays of {} are not supported", type_name);
  int64_t extent = element_count(shape) > 0 ? 1 : 0;
  for (size_t i = 0; extent > 0 && i < shape.size(); ++i) extent += (shape[i] - 1) * strides.at(i);
  const auto* start =
      reinterpret_cast<const uint8_t*>(address);  // NOLINT(performance-no-int-to-ptr)
  const Bytes bytes({start, static_cast<size_t>(bytes_for(*dtype, extent))}, nullptr);
  return strided_view({*dtype, {extent}, bytes}, 0, shape, strides);
}

ByteArray byte_array(const Bytes& bytes) {
  const nb::capsule owner(new Bytes(bytes),
                          [](void* kept) noexcept { delete static_cast<Bytes*>(kept); });
  return {const_cast<uint8_t*>(bytes.data()), {bytes.size()}, owner};
}

ArrayData array_data(const Tensor& tensor) {
  return {std::string(name_of(tensor.dtype())), tensor.shape(), byte_array(tensor.bytes())};
}

std::vector<std::pair<std::string, ArrayData>> arrays_data(
    const std::vector<NamedTensor>& tensors) {
  std::vector<std::pair<std::string, ArrayData>> arrays;
  for (const auto& [name, tensor] : tensors)
    arrays.emplace_back(name, array_data(materialized(tensor)));
  return arrays;
}

Tensor materialized(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape(),
          aligned(tensor.bytes(), std::max<int64_t>(1, bytes_for(tensor.dtype(), 1)))};
}

std::function<bool()> signal_poller() {
  using Clock = std::chrono::steady_clock;
  return [last = Clock::now()]() mutable {
    if (Clock::now() - last < std::chrono::milliseconds(20)) return false;
    last = Clock::now();
    const nb::gil_scoped_acquire gil;
    return PyErr_CheckSignals() != 0;
  };
}

}  // namespace snugfit::python

NB_MODULE(_core, module) {
  namespace nb = nanobind;
  static const nb::handle error = nb::exception<snugfit::Error>(module, "Error").release();
  static const nb::handle check_failed =
      nb::exception<snugfit::CheckFailed>(module, "CheckFailed", error).release();
  // Messages quote files, whose bytes need not be text.
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const snugfit::Interrupted&) {
      if (PyErr_Occurred() == nullptr) PyErr_SetNone(PyExc_KeyboardInterrupt);
    } catch (const snugfit::CheckFailed& failure) {
      PyErr_SetString(check_failed.ptr(), snugfit::printable(failure.what()).c_str());
    } catch (const snugfit::Error& failure) {
      PyErr_SetString(error.ptr(), snugfit::printable(failure.what()).c_str());
    }
  });
  module.attr("version") = snugfit::version();
  snugfit::python::bind_commands(module);
  snugfit::python::bind_arrays(module);
  snugfit::python::bind_loaded_model(module);
}
