#include "support/call_cases.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("advanced indices replace adjacent dimensions, and otherwise go first") {
  checkCalls({
      {"index.Tensor(float32[b, 5, 6, 7], [None, int64[n, 1], int64[3]])", "float32[b, n, 3, 7]"},
      {"index.Tensor(float32[b, 5, 6, 7], [None, int64[n], None, int64[n]])", "float32[n, b, 6]"},
      {"index.Tensor(float32[4, 5, 6]:[1, 24, 4], [None, None, int64[3]])", "float32[4, 5, 3]:[3, 12, 1]"},
      {"index.Tensor(float32[b, s, 8], [bool[b, s]])", "float32[u0, 8]"},
      {"index.Tensor(float32[b, 8], [bool[n]])", "float32[u0, 8] if b == n"},
      {"index.Tensor(float32[0, 8], [int64[2]])", "error: a dimension of size 0 cannot be indexed"},
      {"index.Tensor(float32[4], [float32[2]])", "error: indices must be int64 or int32"},
      {"index_put.default(float32[b, 4]:[1, b], [int64[n]], float32[4])", "float32[b, 4]:[1, b]"},
      {"index_put_.default(float32[b, 4], [bool[b]], int64[])", "float32[b, 4] view"},
      {"index_put_.default(float32[b, 4], [int64[2]], float32[3, 4])", "error: values of sizes [3, 4]"},
  });
}

TEST_CASE("gathers take the index's sizes, and scatters the input's") {
  checkCalls({
      {"gather.default(float32[b, 9], 1, int64[b, n])", "float32[b, n]"},
      {"gather.default(float32[4, 9], 1, int64[n, 2])", "float32[n, 2] if n <= 4"},
      {"gather.default(float32[4, 9], 1, int64[2])", "error: an index of sizes [2] does not fit"},
      {"scatter.value(float32[b, 9]:[1, b], 1, int64[b, 2], 1)", "float32[b, 9]"},
      {"scatter_add.default(float32[4], 0, int64[2], int64[2])", "error: dtypes differ"},
      {"take_along_dim.default(float32[b, 9], int64[1, n], 1)", "float32[b, n]"},
      {"index_select.default(float32[b, 9], 1, int32[n])", "float32[b, n]"},
      {"index_add_.default(float32[b, 9], 0, int64[n], float32[n, 9])", "float32[b, 9] view"},
      {"index_copy.default(float32[b, 9], 0, int64[n], float32[2, 9])", "float32[b, 9] if n == 2"},
      {"slice_scatter.default(float32[s, 4]:[8, 1]+4, float32[1, 4], 0, 0, 1)", "float32[s, 4]:[8, 1]+4"},
      {"select_backward.default(float32[4], [s, 4], 0, -1)", "float32[s, 4]"},
  });
}

TEST_CASE("embeddings append the table's width") {
  checkCalls({
      {"embedding.default(float16[100, 8], int64[b, s])", "float16[b, s, 8]"},
      {"embedding_dense_backward.default(float32[b, s, 8], int64[b, s], 100, -1, False)", "float32[100, 8]"},
      {"embedding_bag.default(float32[9, 8], int64[n], int64[b])", "float32[b, 8], int64[0], int64[b], int64[b]"},
      {"embedding_bag.default(float32[9, 8], int64[n], int64[b], mode=2)",
       "float32[b, 8], int64[n], int64[b], int64[b, 8]"},
  });
}

TEST_CASE("a size that depends on values is a new symbol") {
  checkCalls({
      {"nonzero.default(float32[b, 4])", "int64[u0, 2]:[1, u0]"},
      {"where.default(bool[b, 4])", "int64[u0], int64[u0]+u0"},
      {"nonzero_static.default(bool[b, 4], size=n)", "int64[n, 2]"},
      {"masked_select.default(float32[b, 4], bool[b, 1])", "float32[4*u0]"},
      {"_unique2.default(int64[b, 4], True, True, True)", "int64[u0], int64[b, 4], int64[u0]"},
      {"one_hot.default(int64[b])", "int64[b, u0 + 1]"},
      {"one_hot.default(int64[z], 8)", "int64[z, 8]"},
      {"bincount.default(int64[b], None, 4)", "int64[max(u0 + 1, 4)]"},
      {"repeat_interleave.self_Tensor(float32[b, 4], int64[b], 0)", "float32[u0, 4]"},
      {"repeat_interleave.self_Tensor(float32[b, 4], int64[b], 0, output_size=n)", "float32[n, 4]"},
      {"repeat_interleave.self_Tensor(float32[0, 4], int64[1], 0, output_size=3)", "float32[0, 4]"},
      {"repeat_interleave.self_int(float32[b, 4], 3)", "float32[12*b]"},
      {"searchsorted.Tensor(float32[b, 9], float32[b, n], out_int32=True)", "int32[b, n]"},
  });
}

TEST_CASE("joins add sizes, promote dtypes, and keep channels-last only if every operand has it") {
  checkCalls({
      {"cat.default([float16[b, z, 4], float32[b, 1, 4]], 1)", "float32[b, z + 1, 4]"},
      {"cat.default([float32[b, 4], float32[n, 4]], 1)", "float32[b, 8] if b == n"},
      {"cat.default([float32[0], float32[b, 2, 4]], -2)", "float32[b, 2, 4]"},
      {"cat.default([float32[3], float32[b, 4]])", "error: the numbers of dimensions differ"},
      {"cat.default([float32[b, 3, 2, 2]:[12, 1, 6, 3], float32[b, 3, 2, 2]:[12, 1, 6, 3]], 1)",
       "float32[b, 6, 2, 2]:[24, 1, 12, 6]"},
      {"cat.default([float32[b, 3, 2, 2]:[12, 1, 6, 3], float32[b, 3, 2, 2]], 1)", "float32[b, 6, 2, 2]"},
      {"cat.default([])", "error"},
      {"stack.default([float32[z, 4], float32[z, 4]], 1)", "float32[z, 2, 4]"},
      {"stack.default([float32[z], float32[z]], -1)", "float32[z, 2]"},
      {"column_stack.default([float32[n], float32[n, 2]])", "float32[n, 3]"},
      {"block_diag.default([float32[n, 2], int64[3]])", "float32[n + 1, 5]"},
  });
}

TEST_CASE("rearranged copies have eager's layouts") {
  checkCalls({
      {"repeat.default(float32[s, 4], [b, 2, 1])", "float32[b, 2*s, 4]"},
      {"tile.default(float32[s, 4], [2])", "float32[s, 8]"},
      {"roll.default(float32[b, h, w, 8], [-3, -3], [1, 2])", "float32[b, h, w, 8]"},
      {"roll.default(float32[2, 3, 2, 2]:[12, 1, 6, 3], [1], [2])", "float32[2, 3, 2, 2]:[12, 1, 6, 3]"},
      {"roll.default(float32[2, 3, 2, 2]:[12, 1, 6, 3], [2], [2])", "float32[2, 3, 2, 2]"},
      {"roll.default(float32[2, 3, 2, 2]:[12, 1, 6, 3]@cuda, [1], [2])", "float32[2, 3, 2, 2]@cuda"},
      {"flip.default(float32[n, 4]:[1, n], [0])", "float32[n, 4]:[1, n]"},
      {"rot90.default(float32[n, 4])", "float32[4, n]:[1, 4]"},
      {"triu.default(float32[n, 4]:[1, n])", "float32[n, 4]"},
      {"diag_embed.default(float32[b, n], -2)", "float32[b, n + 2, n + 2]"},
      {"combinations.default(float32[5], 3)", "float32[10, 3]"},
  });
}

TEST_CASE("histograms and membership") {
  checkCalls({
      {"histc.default(float32[z], 8, 0, 7)", "float32[8]"},
      {"histc.default(int32[n], 8)", "error: int32 has no histogram"},
      {"histc.default(int32[n]@cuda:0, 8)", "int32[8]@cuda:0"},
      {"isin.Tensor_Tensor(int64[b, s]:[1, b], int64[3])", "bool[b, s]"},
      {"isin.Scalar_Tensor(2, int64[n])", "bool[]"},
  });
}

TEST_CASE("padded sequences and filled diagonals") {
  checkCalls({
      {"pad_sequence.default([float32[n, 4], float32[n + 2, 4]], True)", "float32[2, n + 2, 4]"},
      {"pad_sequence.default([float32[n, 4], float32[n, 3]])", "error"},
      {"fill_diagonal_.default(float32[n, 4], 0)", "float32[n, 4] view"},
      {"fill_diagonal_.default(float32[2, 2, 3], 0)", "error"},
  });
}

TEST_CASE("renormalizing an embedding table") {
  checkCalls({
      {"embedding_renorm.default(float32[5, 4]:[2, 12], int64[n], 1.0, 2.0)", "float32[5, 4]:[1, 5]"},
      {"embedding_renorm_.default(float32[5, 4], int64[n], 1.0, 2.0)", "float32[5, 4] view"},
  });
}

}  // namespace metatrace::test
