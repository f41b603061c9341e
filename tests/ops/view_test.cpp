#include "support/call_cases.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("reshaping keeps sizes as formulas, and copies only when the strides force it") {
  checkCalls({
      {"view.default(float32[b, s, 64], [b, s, -1, 16])", "float32[b, s, 4, 16] view"},
      {"view.default(float32[b, s, 64], [-1, 64])", "float32[b*s, 64] view"},
      {"view.default(float32[n], [-1, 4])", "float32[n // 4, 4] view if n % 4 == 0"},
      {"view.default(float32[z, 4], [z, -1])", "float32[z, 4] view if z != 0"},
      {"view.default(float32[b, 8]:[24, 1]+8, [b, 2, 4])", "float32[b, 2, 4]:[24, 4, 1]+8 view"},
      {"view.default(float32[3, 4]:[1, 3], [12])", "error: the strides [1, 3] allow no view"},
      {"view.default(float32[3, 4], [-1, -1])", "error: the shape [-1, -1] has more than one -1"},
      {"view.default(float32[3, 4], [5])", "error: the shape [5] does not hold 12 elements"},
      {"reshape.default(float32[3, 4]:[1, 3], [12])", "float32[12]"},
      {"reshape.default(float32[n, 4]:[1, n], [-1])", "float32[4*n] layout if n != 1"},
      {"flatten.using_ints(float32[b, 3, h, 2], 1)", "float32[b, 6*h] view"},
      {"unflatten.int(float32[b, 12], 1, [3, -1])", "float32[b, 3, 4] view"},
      {"ravel.default(float32[4]:[2])", "float32[4]"},
      {"view_copy.default(float32[3, 4]:[1, 3], [12])", "float32[12]"},
  });
}

TEST_CASE("squeezing a symbolic size is a guard, and expanding is not") {
  checkCalls({
      {"squeeze.dim(float32[b, 1, 4], 1)", "float32[b, 4] view"},
      {"squeeze.default(float32[b, 1, 4])", "float32[b, 4] view if b != 1"},
      {"squeeze.dims(float32[1, 1], [0, -2])", "error: dimension 0 is repeated"},
      {"unsqueeze_.default(float32[b, 4], -1)", "float32[b, 4, 1] view"},
      {"expand.default(float32[1, 4], [b, -1])", "float32[b, 4]:[0, 1] view"},
      {"expand.default(float32[2, 4], [3, 4])", "error: the size 2 cannot be expanded to 3"},
      {"expand_copy.default(float32[1, 4], [b, 4])", "float32[b, 4]"},
      {"atleast_3d.default(float32[n])", "float32[1, n, 1] view"},
      {"meshgrid.indexing([int64[2], int64[3]], indexing='xy')", "int64[3, 2]:[0, 1] view, int64[3, 2]:[1, 0] view"},
  });
}

TEST_CASE("reordering dimensions reorders strides") {
  checkCalls({
      {"transpose.int(float32[b, s, 4], 1, 2)", "float32[b, 4, s]:[4*s, 1, 4] view"},
      {"permute.default(float32[2, 3, 4], [2, 0, 1])", "float32[4, 2, 3]:[1, 12, 4] view"},
      {"movedim.intlist(float32[2, 3, 4], [0, 1], [-1, 0])", "float32[3, 4, 2]:[4, 1, 12] view"},
      {"t_.default(float32[n, 3])", "float32[3, n]:[1, 3] view"},
      {"t.default(float32[2, 3, 4])", "error"},
      {"mT.default(float32[2])", "error"},
  });
}

TEST_CASE("slices clamp with formulas, and other windows require that they fit") {
  checkCalls({
      {"slice.Tensor(float32[z, 4], 0, 0, 9223372036854775807)", "float32[z, 4] view"},
      {"slice.Tensor(float32[512], 0, 0, s)", "float32[min(s, 512)] view"},
      {"slice.Tensor(float32[s, 4], 0, -1)", "float32[1, 4]+4*s - 4 view"},
      {"slice.Tensor(float32[s], 0, None, None, 2)", "float32[(s + 1) // 2]:[2] view"},
      {"slice.Tensor(float32[5], 0, 1, None, 9223372036854775807)", "float32[1]+1 view"},
      {"select.int(float32[s, 4], 0, 2)", "float32[4]+8 view if s >= 3"},
      {"narrow.default(float32[s], 0, 1, 3)", "float32[3]+1 view if s >= 4"},
      {"diagonal.default(float32[n, n], 1)", "float32[n - 1]:[n + 1]+1 view"},
      {"unfold.default(float32[n], 0, 3, 1)", "float32[n - 2, 3]:[1, 1] view if n >= 3"},
      {"as_strided.default(float32[6], [2, 2], [1, 2], 1)", "float32[2, 2]:[1, 2]+1 view"},
      {"as_strided.default(float32[6], [7], [1])", "error: the view needs 28 bytes of a storage that has 24"},
      {"resize_.default(float32[2, 3]:[1, 2], [n, 2])", "float32[n, 2] view"},
  });
}

TEST_CASE("the number of pieces is a guard only where it can vary") {
  checkCalls({
      {"chunk.default(float32[2*z], 2)", "float32[z] view, float32[z]+z view"},
      {"chunk.default(float32[5], 4)", "float32[2] view, float32[2]+2 view, float32[1]+4 view"},
      {"chunk.default(float32[0], 2)", "float32[0] view, float32[0] view"},
      {"split.Tensor(float32[b, 6], 4, 1)", "float32[b, 4]:[6, 1] view, float32[b, 2]:[6, 1]+4 view"},
      {"split.Tensor(float32[2*s], s)", "float32[s] view, float32[s]+s view"},
      {"split_with_sizes.default(float32[n], [1, 2])", "float32[1] view, float32[2]+1 view if n == 3"},
      {"tensor_split.sections(float32[n], 2)", "float32[(n + 1) // 2] view, float32[n // 2]+(n + 1) // 2 view"},
      {"unbind.int(float32[2, n])", "float32[n] view, float32[n]+n view"},
      {"hsplit.int(float32[2, 5], 2)", "error: the size 5 is not a multiple of 2"},
  });
}

TEST_CASE("a view as another dtype rescales the last size, the strides and the offset") {
  checkCalls({
      {"view.dtype(float32[b, 4]+2, uint8)", "uint8[b, 16]+8 view"},
      {"view.dtype(uint8[b, 6], float32)", "error: the last size 6 is not a multiple of 4"},
      {"view_as_complex.default(float32[b, s, 2])", "complex64[b, s] view"},
      {"view_as_real.default(complex128[n]+1)", "float64[n, 2]+2 view"},
      {"imag.default(complex64[n])", "float32[n]:[2]+1 view"},
  });
}

TEST_CASE("conversions copy only when something changes") {
  checkCalls({
      {"to.dtype(float32[b, 4], float32)", "float32[b, 4] view"},
      {"to.dtype(float32[b, 4], float32, copy=True)", "float32[b, 4]"},
      {"to.dtype(float32[b, 4]:[1, b], float16)", "float16[b, 4]:[1, b]"},
      {"to.device(float32[b], cuda, float32)", "float32[b]@cuda:0"},
      {"to.device(float32[b]@cuda:0, cuda, float32)", "float32[b]@cuda:0 view"},
      {"_to_copy.default(float32[b]@meta, device=cpu)", "error: a meta tensor has no data"},
      {"clone.default(float32[b, 3, 2, 2], memory_format=channels_last)", "float32[b, 3, 2, 2]:[12, 1, 6, 3]"},
      {"contiguous.default(float32[n, 4]:[1, n])", "float32[n, 4] layout if n != 1"},
      {"copy.default(float32[3]:[2]+1, int64[1])", "float32[3]:[2]+1"},
      {"copy_.default(float32[3]:[0], float32[3])", "error: the tensor written to is expanded"},
  });
}

TEST_CASE("changes of metadata in place") {
  checkCalls({
      {"requires_grad_.default(float32[n])", "float32[n] view"},
      {"requires_grad_.default(int64[n])", "error: a tensor of int64 cannot require grad"},
      {"set_.source_Tensor(float32[2], float32[n, 3]:[1, n]+4)", "float32[n, 3]:[1, n]+4 view"},
      {"set_.source_Tensor(float32[2], int32[2])", "error: dtypes differ"},
      {"set_.default(float32[n, 2])", "float32[0]"},
  });
}

}  // namespace metatrace::test
