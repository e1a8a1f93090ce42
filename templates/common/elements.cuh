//% import "common/walk.j2" as walk with context
// For each operand of an implicit GEMM, a struct named after its role that reads one element at a time.
struct Position { Index batch, m, n; };

//% for role, operand in operands.items()
struct ${ role | capitalize } {
  const Arguments& args;
//% for name, along in walks[role].items()
${ walk.function(name, loosened(along, 0)) }
//% endfor
  auto place(Position p, Index k) const { return batch(p.batch) + along_m(p.m) + along_n(p.n) + along_k(k); }
  bool has(Position p, Index k = 0) const {
    const auto at = place(p, k);
    return ${ walk.inside(operand.bounds) };
  }
//% if role in launch.arrays
  auto raw(Position p, Index k = 0) const { return load_global<${ operand.dtype.cuda }>(static_cast<const ${ operand.dtype.cuda }*>(args.${ role }) + place(p, k)[0]); }
  ${ operand.dtype.accumulator.cuda } operator()(Position p, Index k = 0) const { return has(p, k) ? widen(raw(p, k)) : 0; }
//% else
  float operator()(Position, Index = 0) const { return 1; }
//% endif
};

//% endfor
