// A version of each function of templates/common/hopper.cuh and cluster.cuh.
#pragma once
#include "tensor_core.h"

struct TensorMap;

#pragma GCC visibility push(default)
namespace machine {

void init_barrier(unsigned barrier, unsigned arrivals);
void arrive_in_block(unsigned barrier, unsigned rank);
void arrive_expecting(unsigned barrier, unsigned bytes);
void wait_for_phase(unsigned barrier, unsigned parity);

// A box spoils its destination at once. It lands when a thread waits at its barrier, and no thread
// of that block can go on.
void copy_box(unsigned to, const TensorMap& map, unsigned barrier, const int* at, unsigned rank, bool to_both);
void copy_pixels(unsigned to, const TensorMap& map, unsigned barrier, const int* at, bool to_both);

struct Product {
  Format format;
  unsigned columns;
  unsigned long long a, b;
  bool a_across, b_across, add;
};

// A product is carried out when it is waited for, and nothing else can happen in the block. Any
// part of an operand that has changed since its start counts as NaN.
void start_product(const Product& product, float* sums);
void begin_products();
void commit_products();
void wait_for_products(unsigned pending_groups);

}  // namespace machine
#pragma GCC visibility pop

using machine::arrive_expecting;
using machine::arrive_in_block;
using machine::init_barrier;
using machine::synchronise_cluster;
using machine::wait_for_phase;

template <class T>
T load_from_block(unsigned from, unsigned rank) {
  static_assert(sizeof(T) == 16);
  T value;
  __builtin_memcpy(&value, machine::shared_of_block(from, 16, rank), 16);
  return value;
}

inline void publish_barriers() {}
inline void arrive(unsigned barrier) { arrive_expecting(barrier, 0); }

template <int LEFT>
void give_registers() { static_assert(24 <= LEFT && LEFT <= 256 && LEFT % 8 == 0); }
template <int TOTAL>
void take_registers() { give_registers<TOTAL>(); }

inline void prefetch_map(const TensorMap&) {}

template <bool TO_BOTH, int RANK>
void copy_box(unsigned to, const TensorMap& map, unsigned barrier, const int (&at)[RANK]) {
  static_assert(2 <= RANK && RANK <= 5);
  machine::copy_box(to, map, barrier, at, RANK, TO_BOTH);
}

template <bool TO_BOTH>
void copy_pixels(unsigned to, const TensorMap& map, unsigned barrier, const int (&at)[6]) {
  machine::copy_pixels(to, map, barrier, at, TO_BOTH);
}

template <bool A_ACROSS, bool B_ACROSS, class Element, int COUNT>
void wgmma(Element element, float (&sums)[COUNT], unsigned long long a, unsigned long long b, bool add) {
  static_assert(COUNT % 4 == 0 && COUNT <= 128);
  static_assert(sizeof element == 2 || !(A_ACROSS || B_ACROSS), "TF32 operands are K-major");
  machine::start_product({machine::format_of(&element), 2 * COUNT, a, b, A_ACROSS, B_ACROSS, add}, sums);
}

using machine::begin_products;
using machine::commit_products;

template <int PENDING>
void wait_for_products() { machine::wait_for_products(PENDING); }

inline void settle(float&) {}
