#pragma once

#include "formats/coreml/mil.h"

namespace snugfit::coreml {

/// Moves a program to a later opset, in which every op means what it did. Throws, naming them
/// all, if it has ops that cannot be carried over.
void raise_version(pb::Model& spec, Blobs& blobs, int from, int to);

}  // namespace snugfit::coreml
