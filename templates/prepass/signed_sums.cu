//% import "common/walk.j2" as walk with context
// Moves complex elements between two real layouts, such as their two parts and a 2x2 block.
// Each value that it writes for an element is a signed sum of the values that it reads for that.
// A thread takes ITEMS elements, a block's width apart.
using Real = ${ dtype.cuda };
constexpr int THREADS = ${ launch.threads }, ITEMS = ${ items }, READS = ${ reads | length };

// Where an element starts in the source, and in the target.
struct Elements {
  const Arguments& args;
${ walk.function("operator()", elements) }
};

KERNEL(THREADS, 1) signed_sums(const __grid_constant__ Arguments args) {
  const Index first = Index(blockIdx.x) * THREADS * ITEMS + threadIdx.x, count = ${ loosened(count) };
  const Offset reads[] = ${ walk.place(loosened(reads)) }, writes[] = ${ walk.place(loosened(writes)) };
  Place<2> at[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) at[i] = Elements{args}(least<Index>(first + i * THREADS, count - 1));
  pdl_sync();

  Real values[ITEMS][READS];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i)
#pragma unroll
    for (int j = 0; j < READS; ++j) values[i][j] = load_global<Real>(static_cast<const Real*>(args.source) + at[i][0] + reads[j]);
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    if (first + i * THREADS >= count) return;
    Real* const to = static_cast<Real*>(args.target) + at[i][1];
//% for terms in sums.values()
    store_global(to + writes[${ loop.index0 }],/*% for sign, offset in terms %*/ ${ "+" if sign > 0 else "-" } values[i][${ reads.index(offset) }]/*% endfor %*/);
//% endfor
  }
}
