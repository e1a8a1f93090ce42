// Hopper's own instructions: TMA and wgmma.
//% include "ptx/mbarrier.cuh"
//% include "ptx/cluster.cuh"
//% include "ptx/setmaxnreg.cuh"
#ifdef __CUDACC__

// Arrives at the barrier of that address in the cluster's block of this `rank`.
inline void arrive_cluster(u32 barrier, u32 rank) {
  asm volatile("{.reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
               " mbarrier.arrive.shared::cluster.b64 _, [there];}" :: "r"(barrier), "r"(rank) : "memory");
}

inline void arrive_expect_tx(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
}

inline void prefetch_tensormap(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" :: "l"(&map)); }

// Starts a copy of contiguous bytes, which count towards the barrier. All is in multiples of 16.
inline void bulk_load(u32 to, const void* from, u32 bytes, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" :: "r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

// Starts a copy of the box whose first element is at the coordinates `at`, innermost first. Its
// bytes count towards the barrier. With MULTICAST, that happens in both blocks of the cluster.
template <bool MULTICAST, int RANK>
inline void tma_load(u32 to, const TensorMap& map, u32 barrier, const int (&at)[RANK]) {
//% for rank in range(2, 6)
//% for multicast in (false, true)
  if constexpr (RANK == ${ rank } && MULTICAST == ${ multicast })
    asm volatile("cp.async.bulk.tensor.${ rank }d.shared::cluster.global.mbarrier::complete_tx::bytes${ ".multicast::cluster" * multicast }"
                 " [%0], [%1, {%${ range(4, 4 + rank) | join(", %") }}], [%2]${ ", %3" * multicast };"
                 :: "r"(to), "l"(&map), "r"(barrier), "h"(u16(3))/*% for i in range(rank) %*/, "r"(at[${ i }])/*% endfor %*/ : "memory");
//% endfor
//% endfor
}

// Starts an im2col copy of a run of pixels under one tap. `at` holds the channel, the corner of the first
// pixel's window, its image, and how far into the window the tap is. The innermost axis comes first.
template <bool MULTICAST, int COUNT>
inline void tma_load_im2col(u32 to, const TensorMap& map, u32 barrier, const int (&at)[COUNT]) {
//% for rank in range(3, 6)
//% for multicast in (false, true)
  if constexpr (COUNT == ${ 2 * rank - 2 } && MULTICAST == ${ multicast })
    asm volatile("cp.async.bulk.tensor.${ rank }d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes${ ".multicast::cluster" * multicast }"
                 " [%0], [%1, {%${ range(4, 4 + rank) | join(", %") }}], [%2], {%${ range(4 + rank, 2 + 2 * rank) | join(", %") }}${ ", %3" * multicast };"
                 :: "r"(to), "l"(&map), "r"(barrier), "h"(u16(3))/*% for i in range(rank) %*/, "r"(at[${ i }])/*% endfor %*/
                    /*% for i in range(rank, 2 * rank - 2) %*/, "h"(u16(at[${ i }]))/*% endfor %*/ : "memory");
//% endfor
//% endfor
}

// Issues a warpgroup's MMA of M = 64 by N = ${ columns }, over 32 bytes of K. It adds to the accumulators
// or overwrites them. `a` and `b` are matrix descriptors.
//% set count = columns // 2
//% set type = {"Half": "f16", "BFloat": "bf16", "float": "tf32"}[element.cuda]
template <bool A_MN_MAJOR, bool B_MN_MAJOR>
inline void wgmma(${ element.cuda }, float (&acc)[${ count }], u64 a, u64 b, bool add) {
  asm volatile("{.reg .pred add; setp.ne.u32 add, %${ count + 2 }, 0;"
               " wgmma.mma_async.sync.aligned.m64n${ columns }k${ 32 // element.itemsize }.f32.${ type }.${ type }"
               " {/*% for i in range(count) %*/%${ i }${ "" if loop.last else ", " }/*% endfor %*/},"
               " %${ count }, %${ count + 1 }, add, 1, 1/*% if type != "tf32" %*/, %${ count + 3 }, %${ count + 4 }/*% endif %*/;}"
               : /*% for i in range(count) %*/"+f"(acc[${ i }])${ "" if loop.last else ", " }/*% endfor %*/
               : "l"(a), "l"(b), "r"(u32(add)), "n"(int(A_MN_MAJOR)), "n"(int(B_MN_MAJOR)));
}

// The same with A in registers, laid out as for mma.sync. They must not change until the MMA is done.
template <bool B_MN_MAJOR>
inline void wgmma(${ element.cuda }, float (&acc)[${ count }], const Pack<u32, 4>& a, u64 b, bool add) {
  asm volatile("{.reg .pred add; setp.ne.u32 add, %${ count + 5 }, 0;"
               " wgmma.mma_async.sync.aligned.m64n${ columns }k${ 32 // element.itemsize }.f32.${ type }.${ type }"
               " {/*% for i in range(count) %*/%${ i }${ "" if loop.last else ", " }/*% endfor %*/},"
               " {%${ count }, %${ count + 1 }, %${ count + 2 }, %${ count + 3 }}, %${ count + 4 }, add, 1, 1/*% if type != "tf32" %*/, %${ count + 6 }/*% endif %*/;}"
               : /*% for i in range(count) %*/"+f"(acc[${ i }])${ "" if loop.last else ", " }/*% endfor %*/
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(u32(add)), "n"(int(B_MN_MAJOR)));
}

// A group of MMAs lies between these two.
inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all of the groups but the latest PENDING.
template <int PENDING>
inline void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory"); }

#endif
