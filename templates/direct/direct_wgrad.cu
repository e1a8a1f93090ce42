//% import "direct/segment.j2" as segment with context
// Direct wgrad, in any layout, for groups with too few filters to fill a GEMM tile:
//     dw[g, k, c, r, s] = sum over n, p, q of image[n, g, c, h(p, r), w(q, s)] * dy[n, g, k, p, q]
//
// A line is TAP_ROWS rows of taps, of a vector of groups or channels, for all FILTERS filters. Each of
// its workers has accumulators for all of it, and they take turns at the runs of ACROSS pixels of dy.
// Each of `split_k` blocks reduces over its workers, and leaves partials as [g][k][c][r][s] for reduce.cu.
//% include "common/team.cuh"
using Element = ${ c.a.dtype.cuda };
using Accumulator = ${ c.accumulator.cuda };
${ segment.declare("Segment", kernel.segment, "a") }
${ segment.declare("Run", kernel.run, "b") }
${ segment.declare_walks("Images", images) }
${ segment.declare_walks("Gradients", gradient_walks) }
${ segment.declare_walks("Partials", partials) }

constexpr int ACROSS = Run::LENGTH, VECTOR = Segment::VECTOR, GROUPS = Run::VECTOR, FILTERS = ${ c.sizes.k };
constexpr int TAP_ROWS = ${ kernel.tap_rows }, TAPS_ACROSS = ${ c.sizes.s };
//% set down, across = c.a.bounds
constexpr int STRIDE = ${ across.coordinate["q"] }, DILATION = ${ across.coordinate["s"] };

using Accumulators = Accumulator[TAP_ROWS][TAPS_ACROSS][FILTERS][VECTOR];

// Adds the products of one run, given where its pixels and its gradients start.
inline void add_run(const Arguments& args, Accumulators& acc, Place<3> pixel, Offset gradient, Index left) {
  const Index width = ${ c.sizes.q };
  const Run runs[] = {/*% for k in range(c.sizes.k) %*/{args, gradient + Gradients{args}.filter(${ k })[0], Offset(left), width}, /*% endfor %*/};
#pragma unroll
  for (int r = 0; r < TAP_ROWS; ++r) {
    const auto at = pixel + Images{args}.tap_down(r);
    const Segment segment(args, at[0], at[2], Index(at[1]) < Index(${ down.limit }) ? ${ across.limit } : 0);
#pragma unroll
    for (int q = 0; q < ACROSS; ++q) {
      if (${ ragged } && left + q >= width) break;  // zeros would spread a NaN of the image
#pragma unroll
      for (int i = 0; i < TAPS_ACROSS * FILTERS * VECTOR; ++i) {
        const int v = i % VECTOR, k = i / VECTOR % FILTERS, s = i / (VECTOR * FILTERS);
        acc[r][s][k][v] = fma(segment.pixels[q * STRIDE + s * DILATION][v], runs[k].pixels[q][v % GROUPS], acc[r][s][k][v]);
      }
    }
  }
}

KERNEL(THREADS, ${ kernel.resident }) direct_wgrad(const __grid_constant__ Arguments args) {
  const Images images{args};
  const Gradients gradients{args};
  const Partials partials{args};
  Index block = blockIdx.x;
  const Index split_k = ${ kernel.split_k }, split = take(block, split_k), line = line_of(block);
  const Index runs_across = ${ kernel.runs_across }, runs = ${ kernel.runs }, share = ${ kernel.share };
  const bool wanted = line < ${ kernel.lines };
  pdl_sync();

  Accumulators acc = {};
#pragma unroll 1
  for (Index run = split * share + worker(); wanted && run < least(runs, (split + 1) * share); run += WORKERS) {
    const Index row = run / runs_across, left = run % runs_across * ACROSS;
    add_run(args, acc, images.line(line) + images.row(row) + images.across(left),
            (gradients.line(line) + gradients.row(row) + gradients.across(left))[0], left);
  }

  Accumulator* const first = static_cast<Accumulator*>(args.partials) + split * ${ c.count(c.batch + c.m_axes + c.n_axes) } + partials.line(line)[0];
#pragma unroll
  for (int i = 0; i < TAP_ROWS * TAPS_ACROSS * FILTERS * VECTOR; ++i) {
    const int v = i % VECTOR, k = i / VECTOR % FILTERS, tap = i / (VECTOR * FILTERS);
    const Accumulator sum = sum_over_workers(acc[tap / TAPS_ACROSS][tap % TAPS_ACROSS][k][v]);
    if (wanted && worker() == 0) store_global(first + (partials.tap(tap) + partials.filter(k) + partials.lane(v))[0], sum);
  }
}
