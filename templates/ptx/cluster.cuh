// Thread block clusters and their distributed shared memory. They need sm_90.
#ifdef __CUDACC__

inline void cluster_sync() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// Loads 16 bytes from that address in the cluster's block of this `rank`.
template <class T>
inline T load_cluster_shared(u32 from, u32 rank) {
  Pack<u32, 4> v;
  asm volatile("{.reg .b32 there; mapa.shared::cluster.u32 there, %4, %5; ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [there];}"
               : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3]) : "r"(from), "r"(rank));
  return bit_cast<T>(v);
}

#endif
