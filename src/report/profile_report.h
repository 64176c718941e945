#pragma once

#include <string>

#include "report/html_page.h"
#include "snugfit/results.h"

/// What the reports of a sweep say about the cost of running its variants, and which to ship.
namespace snugfit {

/// Empty if there is nothing to say.
std::string shipping_text(const SweepResult& result);
void add_shipping_advice(const SweepResult& result, HtmlPage& page);

}  // namespace snugfit
