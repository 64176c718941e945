#include "api/command.h"
#include "api/conversion.h"
#include "api/foreign_listing.h"
#include "api/job.h"

namespace snugfit {

std::string version() { return SNUGFIT_VERSION; }

ModelInfo inspect(const fs::path& path, const Options& options) {
  return run_command(options, {}, [&] {
    const ModelPtr model = as_runnable(open_model(path, options), options);
    ModelInfo info{.path = model->path,
                   .format = model->format,
                   .bytes = model->size_bytes(),
                   .minimum_os = model->minimum_os,
                   .minimum_runtime = model->minimum_runtime,
                   .inputs = model->inputs,
                   .outputs = model->outputs,
                   .states = model->states,
                   .warnings = model->warnings};
    for (const Constant& constant : model->constants) info.tensors.push_back(tensor_info(constant));
    list_foreign_weights(*model, info.tensors);
    for (const TensorInfo& tensor : info.tensors) info.parameters += element_count(tensor.shape);
    return info;
  });
}

}  // namespace snugfit
