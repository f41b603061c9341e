#include "support/call_cases.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("batch norm's layout and statistics depend on the device") {
  checkCalls({
      {"batch_norm.default(float32[z, 8, h, w], float32[8], float32[8], float32[8], float32[8], False, 0.1, 0.1, True)",
       "float32[z, 8, h, w]"},
      {"batch_norm.default(float32[b, 8, n]:[8*n, 1, 8], None, None, float32[8], float32[8], False, 0.1, 0.1, True)",
       "float32[b, 8, n]"},
      {"batch_norm.default(float32[2, 8, 3]:[24, 1, 8]@meta, None, None, None, None, True, 0.1, 0.1, True)",
       "float32[2, 8, 3]:[24, 1, 8]@meta"},
      {"batch_norm.default(float32[b, 8, h, w]:[8*h*w, 1, 8*w, 8], None, None, float32[8], float32[8], False, 0.1, "
       "0.1, True)",
       "float32[b, 8, h, w]:[8*h*w, 1, 8*w, 8]"},
      {"_native_batch_norm_legit_no_training.default(float32[b, 8], None, None, float32[8], float32[8], 0.1, 0.1)",
       "float32[b, 8], float32[0], float32[0]"},
      {"_native_batch_norm_legit.no_stats(bfloat16[b, 8], None, None, True, 0.1, 0.1)",
       "bfloat16[b, 8], bfloat16[8], bfloat16[8]"},
      {"_native_batch_norm_legit.no_stats(bfloat16[b, 8]@cuda, None, None, True, 0.1, 0.1)",
       "bfloat16[b, 8]@cuda, float32[8]@cuda, float32[8]@cuda"},
      {"_native_batch_norm_legit_functional.default(float32[b, 8], None, None, float32[8], float32[8], True, 0.1, 0.1)",
       "float32[b, 8], float32[8], float32[8], float32[8], float32[8]"},
      {"native_batch_norm_backward.default(float32[b, 8], float32[b, 8], float32[8], None, None, float32[8], "
       "float32[8], True, 0.1, [True, False, True])",
       "float32[b, 8], None, float32[8]"},
      {"instance_norm.default(float32[b, 8, h, w]:[8*h*w, 1, 8*w, 8], float32[8], float32[8], None, None, True, 0.1, "
       "0.1, True)",
       "float32[b, 8, h, w]"},
  });
}

TEST_CASE("layer, group and rms norms keep the input's sizes") {
  checkCalls({
      {"layer_norm.default(float32[z, 8, n]:[8*n, 1, 8], [n])", "float32[z, 8, n]"},
      {"layer_norm.default(float32[b, n], [8], float32[8])", "float32[b, n] if n == 8"},
      {"native_layer_norm.default(bfloat16[b, n, 8], [8], float32[8], None, 0.1)",
       "bfloat16[b, n, 8], float32[b, n, 1], float32[b, n, 1]"},
      {"group_norm.default(float32[b, 8, h, w]:[8*h*w, 1, 8*w, 8], 4)", "float32[b, 8, h, w]:[8*h*w, 1, 8*w, 8]"},
      {"native_group_norm.default(float32[b, 8, n], None, None, b, 8, n, 4, 0.1)",
       "float32[b, 8, n], float32[b, 4], float32[b, 4]"},
      {"rms_norm.default(float32[b, 4, n, 8]:[32*n, 8, 32, 1], [8], float32[8])", "float32[b, 4, n, 8]"},
      {"rms_norm.default(float32[2, 3, 4, 5]:[60, 1, 15, 3], [5])", "float32[2, 3, 4, 5]:[60, 1, 15, 3]"},
      {"_fused_rms_norm.default(bfloat16[b, n, 8], [8], None, None)", "bfloat16[b, n, 8], float32[b, n, 1]"},
  });
}

TEST_CASE("weight norm is fused only for the first and the last dimension") {
  checkCalls({
      {"_weight_norm.default(float32[4, 6]:[1, 4], float32[4, 1])", "float32[4, 6]"},
      {"_weight_norm.default(float32[4, 6, 3]:[1, 12, 4], float32[1, 6, 1], 1)", "float32[4, 6, 3]:[1, 12, 4]"},
      {"_weight_norm_interface.default(bfloat16[4, 6], bfloat16[4, 1])", "bfloat16[4, 6], float32[4, 1]"},
  });
}

TEST_CASE("normalisations refuse what eager refuses") {
  checkCalls({
      {"batch_norm.default(float32[2, 8], None, None, None, None, False, 0.1, 0.1, True)", "error: evaluation needs"},
      {"batch_norm.default(float32[2, 8], float32[4], None, None, None, True, 0.1, 0.1, True)",
       "error: a parameter has 4 elements"},
      {"layer_norm.default(float32[2, 8], [4])", "error: the input's last sizes and normalized_shape differ"},
      {"layer_norm.default(float32[2, 8], [8], float64[8])",
       "error: an input of float32 cannot take parameters of float64"},
      {"group_norm.default(float32[2, 6, 4], 4)", "error: 6 channels do not split into 4 groups"},
  });
}

TEST_CASE("batch norm passes an empty input through, and group norm takes any strides") {
  checkCalls({
      {"batch_norm.default(complex64[0], None, None, None, None, True, 0.1, 1e-05, True)", "complex64[0]"},
      {"native_group_norm.default(float32[2, 4, 6]:[24, 1, 4], None, None, 2, 4, 6, 2, 1e-05)",
       "float32[2, 4, 6], float32[2, 2], float32[2, 2]"},
  });
}

}  // namespace metatrace::test
