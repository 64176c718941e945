#include "architectures/architecture.h"

#include "architectures/fastconformer/fastconformer.h"

namespace snugfit {

std::optional<BuiltModel> build_architecture(const Model& checkpoint,
                                             const std::vector<std::string>& shapes) {
  return fastconformer::build(checkpoint, shapes);
}

}  // namespace snugfit
