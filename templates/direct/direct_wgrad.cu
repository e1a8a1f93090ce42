//% import "common/walk.j2" as walk with context
//% import "direct/segment.j2" as segment with context
// Direct wgrad, in any layout, for groups with too few filters to fill a GEMM tile:
//     dw[g, k, c, r, s] = sum over n, p, q of image[n, g, c, h(p, r), w(q, s)] * dy[n, g, k, p, q]
//
// A line is TAP_ROWS rows of taps, of a vector of groups or channels, for all FILTERS filters. Outer taps,
// which are those along the depth and the blocks of a long row, have lines of their own. Each of
// a line's workers has accumulators for all of it, and they take turns at the runs of ACROSS pixels of dy.
// Each of `split_k` blocks reduces over its workers, and leaves partials as [g][k][c][taps] for reduce.cu.
//% include "common/team.cuh"
using Element = ${ c.a.dtype.cuda };
using Accumulator = ${ c.accumulator.cuda };
${ segment.declare_pixel(c.a) }
${ segment.declare("Segment", kernel.segment, "a") }
${ segment.declare("Run", kernel.run, "b") }
${ segment.declare_walks("Images", images) }
${ segment.declare_walks("Gradients", gradient_walks) }
${ segment.declare_walks("Partials", partials) }

constexpr int ACROSS = Run::LENGTH, VECTOR = Segment::VECTOR, GROUPS = Run::VECTOR, FILTERS = ${ c.sizes.k };
constexpr int TAP_ROWS = ${ kernel.tap_rows }, TAPS_ACROSS = ${ c.sizes.s };
//% set down, across = c.a.bounds[-2:]
constexpr int STRIDE = ${ across.coordinate["q"] }, DILATION = ${ across.coordinate["s"] };

using Accumulators = Accumulator[TAP_ROWS][TAPS_ACROSS][FILTERS][VECTOR];

// Adds the products of one run, given where its pixels and its gradients start.
inline void add_run(const Arguments& args, Accumulators& acc, Pixel pixel, Offset gradient, Index left) {
  if (!is_in_a_plane(args, pixel)) return;
  const Index width = ${ c.sizes.q };
  const Run runs[] = {/*% for k in range(c.sizes.k) %*/{args, gradient + Gradients{args}.filter(${ k })[0], Offset(left), width}, /*% endfor %*/};
#pragma unroll
  for (int r = 0; r < TAP_ROWS; ++r) {
    const auto at = pixel + Images{args}.tap_down(r);
    const Segment segment(args, at[0], at[COLUMN], Index(at[ROW]) < Index(${ down.limit }) ? ${ across.limit } : 0);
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

  Accumulator* const first = static_cast<Accumulator*>(args.partials) + split * ${ weights };
#pragma unroll
  for (int i = 0; i < TAP_ROWS * TAPS_ACROSS * FILTERS * VECTOR; ++i) {
    const int v = i % VECTOR, k = i / VECTOR % FILTERS, tap = i / (VECTOR * FILTERS);
    const Accumulator sum = sum_over_workers(acc[tap / TAPS_ACROSS][tap % TAPS_ACROSS][k][v]);
    const auto at = partials.line(line) + partials.tap(tap) + partials.filter(k) + partials.lane(v);
    if (wanted && worker() == 0 && ${ walk.inside(c.out.bounds) }) store_global(first + at[0], sum);
  }
}
