// The epilogue of one element, as it was traced from Python. Values of 16-bit types are held as floats.
//% include "epilogue/ufuncs.cuh"

template <class T>
inline float rounded(float x) { return widen(narrow<T>(x)); }

// What is to be stored, before it is rounded to its array's type, and the terms of the reductions.
struct Values {
//% for name, (dtype, _) in function.values.items()
  ${ dtype.cuda } ${ name };
//% endfor
};

inline Values epilogue([[maybe_unused]] const Arguments& args, [[maybe_unused]] ${ function.accumulator.cuda } y/*% for name, dtype in function.operands.items() %*/, ${ dtype.accumulator.cuda } ${ name }/*% endfor %*/) {
//% for dtype, name, code in function.statements
  const ${ dtype.cuda } ${ name } = ${ code };
//% endfor
  return {${ function.values.values() | map("last") | join(", ") }};
}
