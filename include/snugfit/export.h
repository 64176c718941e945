#pragma once

/// Marks what the shared library exports. Every other symbol is hidden.
#define SNUGFIT_EXPORT __attribute__((visibility("default")))
