// A software model of AMX's instructions, so that any machine can test the kernels that use them.
#include <cstdlib>

#include "isa/amx_config.h"
#include "isa/portable.h"

namespace livepath {
namespace {

class AmxModel {
 public:
  static void configure(int depth) { state_ = {true, AmxConfig(depth), {}}; }
  static void release() { state_.is_configured = false; }

  template <int Tile>
  static void zero() {
    __builtin_memset(tile(Tile), 0, sizeof state_.tiles[Tile]);
  }
  template <int Tile>
  static void load(const void* from, ptrdiff_t stride) {
    for (int row = 0; row < rows(Tile); ++row) __builtin_memcpy(tile(Tile)[row], static_cast<const char*>(from) + row * stride, bytes(Tile));
  }
  template <int Tile>
  static void store(void* to, ptrdiff_t stride) {
    for (int row = 0; row < rows(Tile); ++row) __builtin_memcpy(static_cast<char*>(to) + row * stride, tile(Tile)[row], bytes(Tile));
  }

  // The even and the odd products are summed apart, and only then added to the sums.
  template <int Sums, int X, int Weights>
  static void dot_bf16() {
    for_each_vector(Sums, X, Weights, [](uint32_t* sums, const uint32_t* x, const uint32_t* weights, int depth) {
      Floats even{}, odd{};
      for (int i = 0; i < depth; ++i) {
        const Words pairs = read<Words>(weights + i * kPanel), own = Words{} + x[i];
        even += (Floats)(pairs << 16) * (Floats)(own << 16);
        odd += (Floats)(pairs & 0xffff0000u) * (Floats)(own & 0xffff0000u);
      }
      write(sums, read<Floats>(sums) + (even + odd));
    });
  }

  template <int Sums, int X, int Weights>
  static void dot_bytes() {
    for_each_vector(Sums, X, Weights, [](uint32_t* sums, const uint32_t* x, const uint32_t* weights, int depth) {
      Words total = read<Words>(sums);
      for (int i = 0; i < depth; ++i) total = Portable::dot_bytes(total, read<Words>(weights + i * kPanel), Words{} + x[i]);
      write(sums, total);
    });
  }

 private:
  using Floats = Portable::Floats;
  using Words = Portable::Words;
  using Row = uint32_t[kPanel];

  struct State {
    bool is_configured;
    AmxConfig config;
    Row tiles[8][kAmxRows];
  };
  static inline thread_local State state_{false, AmxConfig(0), {}};

  // Where this fails, the processor would raise an invalid-opcode fault.
  static void require(bool condition) {
    if (!condition) std::abort();  // audit: allow unproven-guard: the kernels call this class through a template parameter
  }
  static Row* tile(int index) {
    require(state_.is_configured);
    return state_.tiles[index];
  }
  static int rows(int index) { return state_.config.rows[index]; }
  static int bytes(int index) { return state_.config.row_bytes[index]; }

  template <class Body>
  static void for_each_vector(int sums, int x, int weights, Body body) {
    require(sums != x && sums != weights && x != weights);
    require(rows(sums) == rows(x) && bytes(sums) == bytes(weights) && bytes(x) == 4 * rows(weights));
    Row *to = tile(sums), *left = tile(x), *right = tile(weights);
    for (int row = 0, height = rows(sums), width = bytes(sums) / 4, depth = rows(weights); row < height; ++row) {
      for (int column = 0; column < width; column += Portable::kLanes) body(to[row] + column, left[row], right[0] + column, depth);
    }
  }
};

struct EmulatedAmx : Portable {
  using Amx = AmxModel;
  static constexpr int kTileRows = 2 * kAmxRows;
  static constexpr bool kDotsPairs = true;

  static LIVEPATH_INLINE auto narrow(Floats value) {
    return __builtin_convertvector(Vector<Portable>::round_to_bf16(value), Half<bf16, sizeof(Floats)>::Type);
  }
};

}  // namespace

const AmxKernels kEmulatedAmxKernels = amx_kernels<EmulatedAmx>(QuantizedFormats{});

}  // namespace livepath
