// A version of each function of templates/ptx/sm90.cuh, mbarrier.cuh and cluster.cuh.
#pragma once
#include "tensor_core.h"

struct TensorMap;

#pragma GCC visibility push(default)
namespace machine {

void mbarrier_init(unsigned barrier, unsigned arrivals);
void arrive_cluster(unsigned barrier, unsigned rank);
void arrive_expect_tx(unsigned barrier, unsigned bytes);
bool mbarrier_test(unsigned barrier, unsigned parity);
void mbarrier_wait(unsigned barrier, unsigned parity);

// A box spoils its destination at once. It lands when a thread waits at its barrier, and no thread
// of that block can go on.
void tma_load(unsigned to, const TensorMap& map, unsigned barrier, const int* at, unsigned rank, bool to_both);
void tma_load_im2col(unsigned to, const TensorMap& map, unsigned barrier, const int* at, int axes, bool to_both);

void bulk_load(unsigned to, const void* from, unsigned bytes, unsigned barrier);

struct Product {
  Format format;
  unsigned columns;
  unsigned long long a, b;
  bool a_across, b_across, add;
};

// A product is carried out when it is waited for, and nothing else can happen in the block. Any
// part of an operand that has changed since its start counts as NaN.
void start_product(const Product& product, float* sums, const unsigned* a_in_registers = nullptr);
void wgmma_fence();
void wgmma_commit();
void wgmma_wait(unsigned pending_groups);

}  // namespace machine
#pragma GCC visibility pop

using machine::arrive_expect_tx;
using machine::arrive_cluster;
using machine::mbarrier_init;
using machine::bulk_load;
using machine::cluster_sync;
using machine::mbarrier_test;
using machine::mbarrier_wait;

template <class T>
T load_cluster_shared(unsigned from, unsigned rank) {
  static_assert(sizeof(T) == 16);
  T value;
  __builtin_memcpy(&value, machine::shared_of_block(from, 16, rank), 16);
  return value;
}

inline void cp_async_hold(unsigned) { machine::cp_async_commit(), machine::cp_async_wait(0); }
inline void fence_async_proxy() {}
inline void fence_mbarrier_init() {}
inline void arrive(unsigned barrier) { arrive_expect_tx(barrier, 0); }

inline void arrive_as_warp(unsigned barrier, bool wanted = true) {
  machine::warp_exchange('\0');
  if (wanted && threadIdx.x % machine::WARP == 0) arrive(barrier);
}

template <int LEFT>
void reg_dealloc() { static_assert(24 <= LEFT && LEFT <= 256 && LEFT % 8 == 0); }
template <int TOTAL>
void reg_alloc() { reg_dealloc<TOTAL>(); }

inline void prefetch_tensormap(const TensorMap&) {}

template <bool MULTICAST, int RANK>
void tma_load(unsigned to, const TensorMap& map, unsigned barrier, const int (&at)[RANK]) {
  static_assert(2 <= RANK && RANK <= 5);
  machine::tma_load(to, map, barrier, at, RANK, MULTICAST);
}

template <bool MULTICAST, int COUNT>
void tma_load_im2col(unsigned to, const TensorMap& map, unsigned barrier, const int (&at)[COUNT]) {
  machine::tma_load_im2col(to, map, barrier, at, COUNT / 2 - 1, MULTICAST);
}

template <bool A_MN_MAJOR, bool B_MN_MAJOR, class Element, int COUNT>
void wgmma(Element element, float (&sums)[COUNT], unsigned long long a, unsigned long long b, bool add) {
  static_assert(COUNT % 4 == 0 && COUNT <= 128);
  static_assert(sizeof element == 2 || !(A_MN_MAJOR || B_MN_MAJOR), "TF32 operands are K-major");
  machine::start_product({machine::format_of(&element), 2 * COUNT, a, b, A_MN_MAJOR, B_MN_MAJOR, add}, sums);
}

template <bool B_MN_MAJOR, class Element, int COUNT, class Word>
void wgmma(Element element, float (&sums)[COUNT], const Pack<Word, 4>& a, unsigned long long b, bool add) {
  static_assert(COUNT % 4 == 0 && COUNT <= 128);
  static_assert(sizeof element == 2 || !B_MN_MAJOR, "TF32 operands are K-major");
  machine::start_product({machine::format_of(&element), 2 * COUNT, 0, b, false, B_MN_MAJOR, add}, sums, a.items);
}

using machine::wgmma_fence;
using machine::wgmma_commit;

template <int PENDING>
void wgmma_wait() { machine::wgmma_wait(PENDING); }

inline void fence_operand(float&) {}
