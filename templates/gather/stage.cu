//% import "gather/panel.j2" as panel with context
// The pre-pass for an operand that many tiles read. It writes each stage to the workspace just as it is to
// lie in shared memory, so that one bulk copy fetches it. A warp takes one unit, and neighbouring warps
// take neighbouring k-tiles, as those of a filter's taps come from the same sectors.
//% include "ptx/sm80.cuh"
//% include "gather/gather.cuh"
${ panel.declare("Source", records.gather, records.stage, "source") }
${ panel.records("Records", records, "target") }

KERNEL(${ launch.threads }, ${ resident }) stage(const __grid_constant__ Arguments args) {
  const Source source{args};
  const Records records{args};
  Index rest = Index(blockIdx.x) * ${ launch.threads // 32 } + threadIdx.x / 32;
  const Index k_tile = take(rest, records.along_k()) * Records::USES, index = take(rest, ${ records.gather.units }), mn = take(rest, records.along_mn()) * Records::MN;
  const Index batch = records.member(rest)[0];
  const Window window = window_of(source, batch, mn, k_tile);
  auto put = [record = records.at(batch, mn, k_tile)](u32 to, auto value) { store_global(record + to, value); };
//% if is_second
  // The other operand's pre-pass has waited for all before it, so the two may overlap. This one must end last.
  blockIdx.x == gridDim.x - 1 ? pdl_sync() : pdl_trigger();
//% else
  pdl_sync();
//% endif
  if (rest >= ${ records.batches } || index >= Unit<Source>::count(window)) return;
  Unit<Source> unit(window, index);
  unit.load<${ records.prefetches }>(source);
  if (index == 0) store_table(source, k_tile, put);
  unit.store(source, put);
}
