#include "formats/op_listing.h"
#include "pipeline/commands.h"
#include "pipeline/conversion.h"
#include "pipeline/foreign_listing.h"
#include "pipeline/job.h"

namespace snugfit {

ModelInfo inspect_model(const fs::path& path, const ReadRequest& request) {
  const ModelPtr model = as_runnable(open_model(path, request), request);
  ModelInfo info{.path = model->path,
                 .format = model->format,
                 .bytes = model->size_bytes(),
                 .minimum_os = model->minimum_os.name,
                 .minimum_runtime = model->minimum_runtime.name,
                 .inputs = {model->inputs.begin(), model->inputs.end()},
                 .outputs = {model->outputs.begin(), model->outputs.end()},
                 .states = {model->states.begin(), model->states.end()},
                 .warnings = model->warnings};
  for (const Constant& constant : model->constants) info.tensors.push_back(tensor_info(constant));
  list_foreign_weights(*model, info.tensors);
  for (const TensorInfo& tensor : info.tensors) info.parameters += element_count(tensor.shape);
  list_ops(*model, info);
  return info;
}

}  // namespace snugfit
