// The tensor cores: ldmatrix, stmatrix and mma for a warp, and wgmma for a warpgroup.
#include <deque>
#include <vector>

#include "internal.h"

namespace machine {
namespace {

constexpr unsigned WARPGROUP = 4 * WARP, ROWS = 64, MOST_COLUMNS = 256, MOST_DEPTH = 16, DEPTH_BYTES = 32;

// The operands of the instruction in hand. A double holds the product of any two exactly.
double left[MOST_DEPTH][ROWS];
alignas(64) double right[MOST_DEPTH][MOST_COLUMNS];

// Adds their product to the threads' sums, which mma and wgmma lay out alike.
[[gnu::optimize("O2")]] void multiply(unsigned threads, unsigned columns, unsigned depth, float* const* sums, bool add) {
  using Four = double __attribute__((vector_size(32)));
  for (unsigned quad = 0; quad < threads / 4; ++quad)
    for (unsigned column = 0; column < columns; column += 8) {
      const unsigned row = quad / 8 * 16 + quad % 8;
      Four dots[2][2] = {};
      for (unsigned k = 0; k < depth; ++k) {
        const Four* b = reinterpret_cast<const Four*>(&right[k][column]);
        dots[0][0] += left[k][row] * b[0], dots[0][1] += left[k][row] * b[1];
        dots[1][0] += left[k][row + 8] * b[0], dots[1][1] += left[k][row + 8] * b[1];
      }
      double dot[2][8];
      memcpy(dot, dots, sizeof dot);
      for (unsigned lane = 0; lane < 4; ++lane)
        for (unsigned i = 0; i < 4; ++i) {
          float& sum = sums[4 * quad + lane][column / 2 + i];
          sum = round_toward_zero(dot[i / 2][2 * lane + i % 2] + (add ? sum : 0));
        }
    }
}

struct Matrices {
  char* line;
  unsigned* words;
};

template <bool STORE, bool TRANSPOSED>
void move_for_warp(const void* deposits) {
  const auto* lanes = static_cast<const Matrices*>(deposits);
  for (unsigned m = 0; m < 4; ++m)
    for (unsigned i = 0; i < 64; ++i) {
      const unsigned line = TRANSPOSED ? i % 8 : i / 8, place = TRANSPOSED ? i / 8 : i % 8;
      char* held = reinterpret_cast<char*>(&lanes[i / 2].words[m]) + i % 2 * 2;
      char* stored = lanes[8 * m + line].line + 2 * place;
      memcpy(STORE ? stored : held, STORE ? held : stored, 2);
    }
}

struct Fragments {
  Format format;
  float* sums;
  unsigned a[4], b[2];
};

void decode_a(Format format, const unsigned* words, unsigned thread) {
  const unsigned depth = depth_of(format), row = thread / WARP * 16 + thread % WARP / 4, k = thread % 4 * depth / 8;
  for (unsigned i = 0; i < 4; ++i) decode(format, &words[i], 4, &left[k + i / 2 * depth / 2][row + i % 2 * 8], ROWS);
}

void mma_for_warp(const void* deposits) {
  const auto* lanes = static_cast<const Fragments*>(deposits);
  const Format format = lanes->format;
  const unsigned depth = depth_of(format);
  float* sums[WARP];
  for (unsigned lane = 0; lane < WARP; ++lane) {
    const unsigned line = lane / 4, k = lane % 4 * depth / 8;
    decode_a(format, lanes[lane].a, lane);
    for (unsigned i = 0; i < 2; ++i) decode(format, &lanes[lane].b[i], 4, &right[k + i * depth / 2][line], MOST_COLUMNS);
    sums[lane] = lanes[lane].sums;
  }
  multiply(WARP, 8, depth, sums, true);
}

// A lane's part in mma.m16n8k4 on float64.
struct DoubleFragments {
  double* sums;
  double a[2], b;
};

// Lane 4 * g + t has A[g][t], A[g + 8][t] and B[t][g], and the sums of those two rows in columns 2 * t and 2 * t + 1.
// Each product is added with one rounding, to nearest.
void dmma_for_warp(const void* deposits) {
  const auto* lanes = static_cast<const DoubleFragments*>(deposits);
  for (unsigned lane = 0; lane < WARP; ++lane)
    for (unsigned i = 0; i < 4; ++i) {
      const unsigned row = lane / 4, column = lane % 4 * 2 + i % 2;
      double& sum = lanes[lane].sums[i];
      for (unsigned k = 0; k < 4; ++k) sum = __builtin_fma(lanes[4 * row + k].a[i / 2], lanes[4 * column + k].b, sum);
    }
}

// An operand of wgmma, as pieces of 16 bytes: two for each of its rows or columns.
struct Operand {
  unsigned count;
  bool mn_major;
  const char* pieces[2 * MOST_COLUMNS];
  char at_start[2 * MOST_COLUMNS][16];

  void find(uint64_t descriptor, unsigned extent, bool is_mn_major) {
    const auto field = [&](int bit) { return unsigned(descriptor >> bit & 0x3fff) << 4; };
    const unsigned start = shared_base() - SHARED_START + field(0), leading = field(16), stride = field(32);
    const unsigned width = 256 >> (descriptor >> 62);
    if (descriptor & 0x3fffc000c000c000) fail("the descriptor %#llx has a base offset or stray bits", (unsigned long long)descriptor);
    if (is_mn_major && width < 128) fail("an operand with this swizzle is not emulated");
    if (!is_mn_major && width < 256 && start % width + DEPTH_BYTES > width) fail("an operand's depth runs past the end of its line");
    count = 2 * extent, mn_major = is_mn_major;
    for (unsigned i = 0; i < count; ++i) {
      const unsigned line = mn_major ? i % 16 : i / 2;
      const unsigned along = mn_major ? i / 128 * leading + i / 16 % 8 * 16 : i % 2 * 16;
      const unsigned address = start + line / 8 * stride + line % 8 * width + along;
      const unsigned along_k = mn_major ? line / 8 : i % 2, along_mn = i / 16;  // in core matrices
      const unsigned unswizzled = start + along_k * leading + along_mn * stride + line % 8 * 16;
      pieces[i] = static_cast<const char*>(shared(width == 256 ? unswizzled : swizzled(address, width), 16));
      memcpy(at_start[i], pieces[i], 16);
    }
  }

  void read(Format format, double* to, unsigned pitch) {
    for (unsigned i = 0; i < count; ++i) {
      if (memcmp(at_start[i], pieces[i], 16)) memset(at_start[i], GARBAGE, 16);
      if (mn_major) decode(format, at_start[i], 16, to + i % 16 * pitch + i / 16 * 8, 1);
      else decode(format, at_start[i], 16, to + i % 2 * depth_of(format) / 2 * pitch + i / 2, pitch);
    }
  }
};

struct Started {
  Product product;
  Operand a, b;
  unsigned threads;  // that have started it
  float* sums[WARPGROUP];
  const unsigned* registers[WARPGROUP];  // of A, if it comes from there
};

struct Warpgroup {
  std::deque<Started> in_flight;
  unsigned done;
};

struct Issuer {
  bool begun;
  unsigned started;
  std::vector<unsigned> group_ends;  // in products started
};

Warpgroup warpgroups[MOST_BLOCKS][MOST_THREADS / WARPGROUP];
Issuer issuers[MOST_BLOCKS][MOST_THREADS];

Warpgroup& own_warpgroup() { return warpgroups[own_rank()][threadIdx.x / WARPGROUP]; }
Issuer& issuer() { return issuers[own_rank()][threadIdx.x]; }

bool operator==(const Product& x, const Product& y) {
  return x.format == y.format && x.columns == y.columns && x.a == y.a && x.b == y.b &&
         x.a_across == y.a_across && x.b_across == y.b_across && x.add == y.add;
}

void carry_out(Started& started) {
  const Product& product = started.product;
  if (!started.registers[0]) started.a.read(product.format, left[0], ROWS);
  for (unsigned thread = 0; thread < WARPGROUP && started.registers[0]; ++thread) decode_a(product.format, started.registers[thread], thread);
  started.b.read(product.format, right[0], MOST_COLUMNS);
  multiply(WARPGROUP, product.columns, depth_of(product.format), started.sums, product.add);
}

}  // namespace

void ldmatrix(unsigned line, unsigned* words, bool transposed) {
  const Matrices mine = {static_cast<char*>(shared(line, 16)), words};
  exchange_bytes(&mine, sizeof mine, transposed ? move_for_warp<false, true> : move_for_warp<false, false>);
}

void stmatrix(unsigned line, unsigned* words, bool transposed) {
  const Matrices mine = {static_cast<char*>(shared(line, 16)), words};
  exchange_bytes(&mine, sizeof mine, transposed ? move_for_warp<true, true> : move_for_warp<true, false>);
}

void mma(Format format, float* sums, const unsigned* a, unsigned b0, unsigned b1) {
  const Fragments mine = {format, sums, {a[0], a[1], a[2], a[3]}, {b0, b1}};
  exchange_bytes(&mine, sizeof mine, mma_for_warp);
}

void dmma(double* sums, const double* a, double b) {
  const DoubleFragments mine = {sums, {a[0], a[1]}, b};
  exchange_bytes(&mine, sizeof mine, dmma_for_warp);
}

void start_product(const Product& product, float* sums, const unsigned* a_in_registers) {
  if (!issuer().begun) fail("a product comes before any wgmma_fence");
  Warpgroup& group = own_warpgroup();
  const unsigned index = issuer().started++ - group.done;
  if (index == group.in_flight.size()) {
    Started& fresh = group.in_flight.emplace_back();
    fresh.product = product;
    if (!a_in_registers) fresh.a.find(product.a, ROWS, product.a_across);
    fresh.b.find(product.b, product.columns, product.b_across);
  }
  Started& started = group.in_flight[index];
  if (!(started.product == product)) fail("the threads of a warpgroup start different products");
  started.sums[threadIdx.x % WARPGROUP] = sums;
  started.registers[threadIdx.x % WARPGROUP] = a_in_registers;
  ++started.threads;
}

void wgmma_fence() { issuer().begun = true; }
void wgmma_commit() { issuer().group_ends.push_back(issuer().started); }

void wgmma_wait(unsigned pending_groups) {
  const std::vector<unsigned>& ends = issuer().group_ends;
  if (ends.size() <= pending_groups) return;
  const unsigned end = ends[ends.size() - 1 - pending_groups];
  Warpgroup& group = own_warpgroup();
  wait_until("the rest of its warpgroup",
             [&] { return group.done >= end || group.in_flight[end - 1 - group.done].threads == WARPGROUP; });
  if (group.done < end) wait_for_lull();
  for (; group.done < end; ++group.done) carry_out(group.in_flight.front()), group.in_flight.pop_front();
}

void check_no_products_in_flight() {
  if (issuer().started > own_warpgroup().done) fail("it exits with a product in flight");
}

void forget_products() {
  for (Warpgroup& group : warpgroups[own_rank()]) group.in_flight.clear(), group.done = 0;
  for (unsigned i = 0; i < blockDim.x; ++i) issuers[own_rank()][i] = {};
}

}  // namespace machine
