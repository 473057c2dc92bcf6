#pragma once

#include "formats/half.h"
#include "isa/tables.h"
#include "kernels/instantiate.h"

namespace livepath {
namespace {

// Four lanes, which the compiler maps to whatever every processor of the target has.
struct Portable {
  typedef float Floats __attribute__((vector_size(16)));
  typedef uint32_t Words __attribute__((vector_size(16)));
  static constexpr int kLanes = 4;
  static constexpr int kRegisters = 16;
  static constexpr int kTileRows = 2;
  static constexpr int kStreamLead = 2048;
  static constexpr bool kDotsPairs = false;

  static LIVEPATH_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
  static LIVEPATH_INLINE bool any(Words mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }
  static LIVEPATH_INLINE Words load_bytes(const void* from) {
    const int8_t* bytes = static_cast<const int8_t*>(from);
    return (Words)Ints{bytes[0], bytes[1], bytes[2], bytes[3]};
  }
  static LIVEPATH_INLINE void store_bytes(void* to, Words value) {
    for (int lane = 0; lane < kLanes; ++lane) static_cast<uint8_t*>(to)[lane] = value[lane];
  }

  static constexpr int kQuantizedRows = 2;
  static constexpr int kIntegerSums = 2;
  static constexpr int kSignedBias = 0;
  static constexpr int kPermutedBits = 0;
  static constexpr ByteProduct kByteProduct = ByteProduct::kDots;

  static __attribute__((noinline)) Floats load_halves(const void* from) {
    Floats values{};
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = from_half(read<uint16_t>(static_cast<const uint8_t*>(from) + 2 * lane));
    return values;
  }
  static __attribute__((noinline)) Words look_up(const int8_t* table, Words codes) {
    uint8_t bytes[sizeof codes];
    write(bytes, codes);
    for (uint8_t& byte : bytes) byte = table[byte];
    return read<Words>(bytes);
  }
  static LIVEPATH_INLINE Words gather(const uint16_t* table, Words at) { return Words{table[at[0]], table[at[1]], table[at[2]], table[at[3]]}; }
  // Inputs are never -128, so two products fit in 16 bits.
  static LIVEPATH_INLINE Words dot_bytes(Words sums, Words weights, Words x) {
    const Words pairs = (Words)((Unsigned)(low(weights) * low(x)) + (Unsigned)(high(weights) * high(x)));
    return sums + (Words)((Ints)(pairs << 16) >> 16) + (Words)((Ints)pairs >> 16);
  }

 private:
  typedef int32_t Ints __attribute__((vector_size(16)));
  typedef int16_t Shorts __attribute__((vector_size(16)));
  typedef uint16_t Unsigned __attribute__((vector_size(16)));

  static LIVEPATH_INLINE Shorts high(Words bytes) { return (Shorts)bytes >> 8; }
  static LIVEPATH_INLINE Shorts low(Words bytes) { return high(bytes << 8); }
};

}  // namespace
}  // namespace livepath
