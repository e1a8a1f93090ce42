// The threads that share lines, and how they come to each line's total, always in the same order.
// A team is LANES by WORKERS threads of a block. Neighbours take neighbouring bundles of LINES
// lines, and the WORKERS threads of a bundle are LANES apart.
constexpr int THREADS = ${ launch.threads }, LANES = ${ grid.lanes }, WORKERS = ${ grid.workers }, TEAM = LANES * WORKERS;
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

constexpr u32 SLOT_BYTES = 16, BLOCKS = ${ launch.cluster };
static_assert(sizeof(Total) <= SLOT_BYTES && (WARPS == 1 || ${ launch.shared_bytes } == THREADS / 32 * LINES * LANES * SLOT_BYTES));

// Where a warp of the team leaves a total for one of this thread's lines.
inline u32 slot(u32 warp, int line) { return shared_base() + (((threadIdx.x / TEAM * WARPS + warp) * LINES + line) * LANES + lane()) * SLOT_BYTES; }

inline u32 own_warp() { return threadIdx.x / 32 % WARPS; }

inline void leave(u32 warp, int line, Total total) {
  if (worker() % WARP_WORKERS == 0) store_shared(slot(warp, line), total);
}

// Adds up part(0) to part(PARTS - 1), which the workers of a line in this warp read between them.
template <int PARTS, class Part>
inline Total total_of_parts(Part part) {
  constexpr int EACH = ceil_div(PARTS, WARP_WORKERS), KEPT = least(EACH, 4);  // more would spill
  Total totals[KEPT];
#pragma unroll
  for (int i = 0; i < EACH; ++i) {
    const u32 index = i * WARP_WORKERS + worker() % WARP_WORKERS;
    if (index < PARTS) totals[i % KEPT] = i < KEPT ? part(index) : totals[i % KEPT] + part(index);
  }
  return Total::joined(totals);
}

// The warps share out the lines, and leave the total of each in the slot of warp `to`.
template <int PARTS, class Part>
inline void add_up_once(u32 to, Part part) {
#pragma unroll 1
  for (int line = own_warp(); line < LINES; line += WARPS) {
    const Total total = total_of_parts<PARTS>([&](u32 index) { return part(index, line); });
    __syncwarp();  // the slot has been read
    leave(to, line, total);
  }
  __syncwarp();
}

//% if launch.cluster > 1
//% include "ptx/cluster.cuh"
//% endif

// Reduces the totals of each warp to those of its team, or of all BLOCKS teams of its cluster.
// All threads must call it, and only once.
inline void join(Total (&totals)[LINES]) {
  if constexpr (WARPS > 1) {
    const auto of_warp = [](u32 warp, int line) { return load_shared<Total>(slot(warp, line)); };
#pragma unroll
    for (int line = 0; line < LINES; ++line) leave(own_warp(), line, totals[line]);
    __syncthreads();  // each warp's totals are in their slots
    if constexpr (BLOCKS == 1 && WARPS <= least(2 * WARP_WORKERS, LINES == 1 ? 32 : 2)) {
#pragma unroll
      for (int line = 0; line < LINES; ++line) totals[line] = total_of_parts<WARPS>([&](u32 warp) { return of_warp(warp, line); });
    } else {
      add_up_once<WARPS>(0, of_warp);
//% if launch.cluster > 1
      struct alignas(SLOT_BYTES) Slot { Total total; };
      cluster_sync();  // each block's totals are in slot 0, for its peers to read
      add_up_once<BLOCKS>(1, [](u32 rank, int line) { return load_cluster_shared<Slot>(slot(0, line), rank).total; });
      cluster_sync();  // the cluster's are in slot 1, and no block leaves while another reads its memory
//% else
      __syncthreads();  // the team's totals are in slot 0
//% endif
#pragma unroll
      for (int line = 0; line < LINES; ++line) totals[line] = of_warp(BLOCKS > 1, line);
    }
  }
}
