// The threads that share lines, and how they come to each line's total, always in the same order.
// A team is LANES by WORKERS threads of a block. Neighbours take neighbouring bundles of LINES
// lines, and the WORKERS threads of a bundle are LANES apart.
constexpr int THREADS = ${ launch.threads }, LANES = ${ lanes }, WORKERS = ${ workers }, TEAM = LANES * WORKERS;
constexpr int LINES = ${ layout.bundle }, WARP_WORKERS = least(WORKERS, 32 / LANES), WARPS = ceil_div(TEAM, 32);
static_assert(LANES <= 32 && THREADS % TEAM == 0);

inline u32 lane() { return threadIdx.x % LANES; }
inline u32 worker() { return threadIdx.x / LANES % WORKERS; }

// This thread's bundle, when its block has its `turn` at as many as it can take at once.
inline Index bundle_in(Index turn) { return (turn * (THREADS / TEAM) + threadIdx.x / TEAM) * LANES + lane(); }

template <class T, class Combine>
inline T in_warp(T value, Combine combine) {
#pragma unroll
  for (int distance = LANES; distance < LANES * WARP_WORKERS; distance *= 2) value = combine(value, __shfl_xor_sync(~0u, value, distance));
  return value;
}

//% include "softmax/rule.cuh"

constexpr u32 SLOT_BYTES = 16;
static_assert(sizeof(Total) <= SLOT_BYTES && (WARPS == 1 || ${ launch.shared_bytes } >= (THREADS / 32 + 1) * LINES * LANES * SLOT_BYTES));

// Where a warp of the block leaves its total for one of this thread's lines.
inline u32 slot(u32 warp, int line) { return shared_base() + ((warp * LINES + line) * LANES + lane()) * SLOT_BYTES; }

// Adds up part(0) to part(PARTS - 1), which the workers of a line in each warp read between them.
template <int PARTS, class Part>
inline Total total_of_parts(Part part) {
  const u32 own = worker() % WARP_WORKERS;
  Total total = own < PARTS ? part(own) : Total{};
#pragma unroll
  for (int next = WARP_WORKERS; next < PARTS; next += WARP_WORKERS)
    if (next + own < PARTS) total = total + part(next + own);
  return total.over_warp();
}

// From the totals of each warp to those of the team. All threads must call it, and only once.
inline void join_warps(Total (&totals)[LINES]) {
  if constexpr (WARPS > 1) {
#pragma unroll
    for (int line = 0; line < LINES; ++line)
      if (worker() % WARP_WORKERS == 0) store_shared(slot(threadIdx.x / 32, line), totals[line]);
    __syncthreads();  // each warp's totals are there
    const u32 first = threadIdx.x / TEAM * WARPS;
#pragma unroll
    for (int line = 0; line < LINES; ++line)
      totals[line] = total_of_parts<WARPS>([&](u32 warp) { return load_shared<Total>(slot(first + warp, line)); });
  }
}
