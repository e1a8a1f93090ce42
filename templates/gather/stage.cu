//% import "gather/panel.j2" as panel with context
// The pre-pass for an operand that many tiles read. It writes each stage to the workspace just as it is to
// lie in shared memory, so that one bulk copy fetches it. A warp takes one unit.
//% include "ptx/sm80.cuh"
//% include "gather/gather.cuh"
//% include "gather/record.cuh"
${ panel.declare("Source", records.gather, records.stage, "source") }
${ panel.records("Records", records, "target") }

KERNEL(${ launch.threads }, ${ resident }) stage(const __grid_constant__ Arguments args) {
  const RecordUnit<Source, Records> unit{{args}, {args}, Index(blockIdx.x) * ${ launch.threads // 32 } + threadIdx.x / 32};
  auto put = [record = unit.records.at(unit.batch, unit.mn, unit.k_tile)](u32 to, auto value) { store_global(record + to, value); };
//% if launch.overlaps
  // The other operand's pre-pass has waited for all before it, so the two may overlap. This one must end last.
  blockIdx.x == gridDim.x - 1 ? pdl_sync() : pdl_trigger();
//% else
  pdl_sync();
//% endif
  unit.make<${ records.prefetches }>(put);
}
