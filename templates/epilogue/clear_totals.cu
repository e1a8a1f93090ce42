// Zeroes the totals of an epilogue's reductions (see totals.cuh). One kernel serves all sizes.
KERNEL(${ launch.threads }, 1) clear_totals(const __grid_constant__ Arguments args) {
  pdl_sync();
  const Index index = Index(blockIdx.x) * ${ launch.threads } + threadIdx.x;
  if (index < Index(${ vectors })) store_global(static_cast<Pack<u32, 4>*>(args.totals) + index, Pack<u32, 4>{});
}
