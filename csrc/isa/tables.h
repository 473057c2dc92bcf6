// Each instruction set's kernels. They are constants, so none of its code runs until it is chosen.
#pragma once

#include "kernels/kernel_set.h"

namespace livepath {

extern const FloatKernels kAvx512Bf16Floats, kAvx512Floats, kAvx2Floats, kNeonFloats, kPortableFloats;
extern const IntegerKernels kAvx512VnniIntegers, kAvxVnniIntegers, kAvx2Integers, kNeonI8mmIntegers, kNeonIntegers, kPortableIntegers;
extern const AmxKernels kAmxKernels, kEmulatedAmxKernels;

}  // namespace livepath
