//% import "gather/panel.j2" as panel with context
// What the two pre-passes share. As in gather/stage.cu, a warp takes one unit, but it makes that of every slab.
//% include "ptx/sm80.cuh"
//% include "gather/gather.cuh"
//% include "winograd/slabs.cuh"
${ panel.declare("Source", records.gather, records.stage, "source") }
${ panel.records("Records", records, "records") }

constexpr u32 THREADS = ${ launch.threads }, UNITS = ${ records.gather.units };

struct Transform {
  const Arguments& args;
  Index mn, k_tile;
  u32 index;

  Window window(Sweep sweep) const { return window_of(Source{args}, sweep.batch(), mn, k_tile); }

  Unit<Source> load(Sweep sweep) const {
    Unit<Source> unit(window(sweep), index);
    unit.load(Source{args});
    return unit;
  }

  template <class Value>
  void store(Sweep sweep, Value value_of) const {
    Unit<Source> unit(window(sweep), index);
    unit.fill(value_of);
    char* const record = Records{args}.at(sweep.batch(), mn, k_tile);
    unit.store(Source{args}, [&](u32 to, auto value) { store_global(record + to, value); }, Source::SALT + 0x3c6ef372 * sweep.filter);
  }
};
