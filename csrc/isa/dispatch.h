#pragma once

#include <string>
#include <vector>

#include "kernels/kernel_set.h"

namespace livepath {

// The instruction sets that this processor runs, fastest first.
std::vector<std::string> instruction_sets();
KernelSet kernels_for(const std::string& instruction_set);

}  // namespace livepath
