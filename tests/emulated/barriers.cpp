// Barriers in shared memory (mbarrier). The memory holds only a mark, which a stray write destroys.
#include "internal.h"

namespace machine {
namespace {

constexpr uint64_t BARRIER_MARK = 0xffffba44ffffba44;
constexpr unsigned MOST_COUNT = (1 << 20) - 1;  // of arrivals, and of bytes

struct PhasedBarrier {
  unsigned arrivals, missing, parity;
  int bytes;  // still to come; below 0 if they have come before they are expected
  bool awaited;

  void complete_if_due() {
    if (!missing && !bytes) missing = arrivals, parity ^= 1, awaited = false;
  }

  void arrive(unsigned expected_bytes) {
    if (!missing) fail("a barrier gets more than its %u arrivals in one phase", arrivals);
    if (int64_t(bytes) + expected_bytes > MOST_COUNT) fail("a barrier cannot expect %u more bytes", expected_bytes);
    bytes += expected_bytes, --missing;
    complete_if_due();
  }
};

PhasedBarrier phased_barriers[MOST_BLOCKS][MOST_SHARED_BYTES / 8];

PhasedBarrier& barrier_at(unsigned address, unsigned rank) {
  const unsigned offset = address - shared_base();
  if (memcmp(shared_in_block(rank, address, 8, 8), &BARRIER_MARK, 8) || offset >= MOST_SHARED_BYTES)
    fail("the barrier at byte %u of the block of rank %u is not initialised, or is overwritten", offset, rank);
  return phased_barriers[rank][offset / 8];
}

}  // namespace

void mbarrier_init(unsigned barrier, unsigned arrivals) {
  if (!arrivals || arrivals > MOST_COUNT) fail("a barrier cannot count %u arrivals", arrivals);
  memcpy(shared(barrier, 8), &BARRIER_MARK, 8);
  barrier_at(barrier, own_rank()) = {arrivals, arrivals};
}

void arrive_cluster(unsigned barrier, unsigned rank) { barrier_at(barrier, rank).arrive(0); }
void arrive_expect_tx(unsigned barrier, unsigned bytes) { barrier_at(barrier, own_rank()).arrive(bytes); }

bool mbarrier_test(unsigned barrier, unsigned parity) { return barrier_at(barrier, own_rank()).parity != parity; }

void mbarrier_wait(unsigned barrier, unsigned parity) {
  if (parity > 1) fail("a parity of %u", parity);
  PhasedBarrier& state = barrier_at(barrier, own_rank());
  if (state.parity == parity) state.awaited = true;
  wait_until("the phase of a barrier", [&] { return state.parity != parity; });
}

void check_barrier(unsigned barrier, unsigned rank) { barrier_at(barrier, rank); }
bool is_awaited(unsigned barrier) { return barrier_at(barrier, own_rank()).awaited; }

void count_bytes(unsigned barrier, unsigned bytes) {
  PhasedBarrier& state = barrier_at(barrier, own_rank());
  state.bytes -= bytes;
  state.complete_if_due();
}

}  // namespace machine
