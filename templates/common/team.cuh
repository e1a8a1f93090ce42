// Threads that work on the same lines. A team is LANES by WORKERS threads: neighbours take
// neighbouring lines, and the WORKERS threads of a line are LANES apart.
constexpr int THREADS = ${ launch.threads }, LANES = ${ lanes }, WORKERS = ${ workers }, TEAM = LANES * WORKERS;

inline u32 worker() { return threadIdx.x / LANES % WORKERS; }

// Counts the lines, or whatever a thread takes in place of one, from the first of a `block`.
inline Index line_of(Index block) { return (block * (THREADS / TEAM) + threadIdx.x / TEAM) * LANES + threadIdx.x % LANES; }

// Sums a value over the workers of each line, in a fixed order. All threads must call it.
template <class T>
inline T sum_over_workers(T value) {
#pragma unroll
  for (int distance = LANES; distance < least(TEAM, 32); distance *= 2) value += __shfl_xor_sync(~0u, value, distance);
  if constexpr (TEAM > 32 && WORKERS > 1) {
    constexpr int APART = LANES > 32 ? LANES : 32;
    const u32 first = shared_base() + sizeof(T) * (threadIdx.x / TEAM * TEAM + threadIdx.x % LANES);
    __syncthreads();  // all have read what was there
    store_shared(shared_base() + sizeof(T) * threadIdx.x, value);
    __syncthreads();  // each warp's value is there
    value = load_shared<T>(first);
#pragma unroll
    for (int thread = APART; thread < TEAM; thread += APART) value += load_shared<T>(first + sizeof(T) * thread);
  }
  return value;
}
