//% import "direct/segment.j2" as segment with context
// From a filter's sum to its result, which may have any type.
${ segment.declare_walks("Results", results) }
//% set dtype = c.out.dtype.real
using ResultPart = ${ dtype.cuda };
using Result = Number<ResultPart, ${ c.out.dtype.is_complex }>;

// An integer is truncated toward zero, and wraps round if it does not fit.
inline ResultPart to_part(Real sum) {
//% if dtype.is_float
  return narrow<ResultPart>(sum);
//% elif not arithmetic.real.is_float
  return ResultPart(sum);
//% elif dtype.label == "uint64"
  return sum < 0 ? u64(i64(sum)) : sum < 0x1p64 ? u64(sum) : 0;
//% else
  return ${ "u8" if dtype.label == "bool" else "ResultPart" }(i64(sum));
//% endif
}

inline Result to_result(Sum sum) {
  Result result{};
#pragma unroll
  for (int i = 0; i < PARTS<Sum>; ++i) result[i] = to_part(sum[i]);
  return result;
}
