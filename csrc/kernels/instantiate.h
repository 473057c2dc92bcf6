#pragma once

#include "kernels/attention.h"
#include "kernels/linear.h"
#include "kernels/rows.h"
#include "kernels/sampling.h"

namespace livepath {

// `Isa` must be declared in an anonymous namespace, which keeps its kernels out of other files.
template <class Isa>
constexpr KernelSet instantiate() {
  KernelSet set{};
  set.tile_rows = Isa::kTileRows;
  set.operand_bytes = sizeof(typename Vector<Isa>::Operand);
  set.pack_rows = Linear<Isa>::pack_rows;
  set.multiply = Linear<Isa>::multiply;
  set.rms_norm = Rows<Isa>::rms_norm;
  set.rotate = Rows<Isa>::rotate;
  set.store_kv = Attention<Isa>::store_kv;
  set.attend = Attention<Isa>::attend;
  set.argmax = Sampling<Isa>::argmax;
  set.mass = Sampling<Isa>::mass;
  set.draw = Sampling<Isa>::draw;
  return set;
}

}  // namespace livepath
