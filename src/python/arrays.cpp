#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "api/quantize.h"
#include "base/error.h"
#include "base/parallel.h"
#include "codec/trits.h"
#include "python/bindings.h"

namespace snugfit::python {
namespace {

template <typename Work>
auto without_gil(int threads, const Work& work) {
  const WorkScope scope(threads, signal_poller());
  const nb::gil_scoped_release no_gil;
  return work();
}

std::optional<ArrayData> optional_data(const std::optional<Tensor>& tensor) {
  return tensor ? std::optional(array_data(materialized(*tensor))) : std::nullopt;
}

std::optional<Tensor> optional_tensor(const std::optional<ArrayView>& view) {
  return view ? std::optional(borrow(*view)) : std::nullopt;
}

}  // namespace

void bind_arrays(nb::module_& module) {
  module.def("quantize", [](const ArrayView& weight, const std::string& scheme, bool absmean,
                            int threads) {
    const Quantized result =
        without_gil(threads, [&] { return quantize(borrow(weight), scheme, absmean); });
    return std::tuple{result.scheme, array_data(result.codes), optional_data(result.scales),
                      optional_data(result.zeros), optional_data(result.palettes)};
  });
  module.def(
      "dequantize",
      [](const ArrayView& codes, const std::optional<ArrayView>& scales,
         const std::optional<ArrayView>& zeros, const std::optional<ArrayView>& palettes,
         int threads) {
        return array_data(without_gil(threads, [&] {
          return materialized(dequantize({"", borrow(codes), optional_tensor(scales),
                                          optional_tensor(zeros), optional_tensor(palettes)}));
        }));
      },
      nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg());
  module.def("to_float32", [](const ArrayView& array) {
    return array_data(
        without_gil(0, [&] { return materialized(cast(borrow(array), DType::Float32)); }));
  });
  module.def("pack_trits", [](const ArrayView& trits, int threads) {
    return byte_array(without_gil(
        threads, [&] { return pack_trits(signed_trits(borrow(trits)).span(), TritForm::Signed); }));
  });
  module.def("unpack_trits", [](const ArrayView& data, int64_t count, int threads) {
    return byte_array(without_gil(threads, [&] {
      return unpack_trits(borrow(data).bytes().span(), count, TritForm::Signed);
    }));
  });
}

}  // namespace snugfit::python
