#include "support/call_cases.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("window pools give formulas") {
  checkCalls({
      {"max_pool2d.default(float32[z, 8, h, w], [3, 3], [2, 2], [1, 1])", "float32[z, 8, (h + 1) // 2, (w + 1) // 2]"},
      {"max_pool1d_with_indices.default(float32[b, 8, n], [2])",
       "float32[b, 8, n // 2], int64[b, 8, n // 2] if n >= 2"},
      {"avg_pool1d.default(float32[b, 8, n], [2], [2], [0], True)", "float32[b, 8, (n + 1) // 2]"},
      {"max_unpool2d.default(float32[b, 8, h, w], int64[b, 8, h, w], [2*h, 2*w])", "float32[b, 8, 2*h, 2*w]"},
      {"avg_pool2d_backward.default(float32[b, 8, h, w], float32[b, 8, 2*h, 2*w], [2, 2], [], [0, 0], False, True, "
       "None)",
       "float32[b, 8, 2*h, 2*w]"},
  });
}

TEST_CASE("rounding up adds no window that starts in the far padding") {
  checkCalls({
      {"max_pool1d.default(float32[1, 1, 5], [2], [2], [1], [1], True)", "float32[1, 1, 3]"},
      {"max_pool1d.default(float32[1, 1, 6], [1], [3], [0], [1], True)", "float32[1, 1, 2]"},
      {"max_pool1d.default(float32[1, 1, 6], [3], [2], [0], [1], True)", "float32[1, 1, 3]"},
  });
}

TEST_CASE("pools keep channels-last where eager does") {
  checkCalls({
      {"max_pool2d.default(float32[b, 8, 2*h, 2*w]:[32*h*w, 1, 16*w, 8], [2, 2])",
       "float32[b, 8, h, w]:[8*h*w, 1, 8*w, 8]"},
      {"avg_pool1d.default(float32[2, 8, 6]:[48, 1, 8], [2])", "float32[2, 8, 3]:[24, 1, 8]"},
      {"max_pool1d.default(float32[2, 8, 6]:[48, 1, 8], [2])", "float32[2, 8, 3]"},
      {"avg_pool3d.default(float32[2, 3, 4, 4, 4]:[192, 1, 48, 12, 3], [2])", "float32[2, 3, 2, 2, 2]"},
      {"adaptive_avg_pool2d.default(float32[b, 8, h, w]:[8*h*w, 1, 8*w, 8], [1, 1])",
       "float32[b, 8, 1, 1]:[8, 1, 8, 8]"},
  });
}

TEST_CASE("adaptive and fractional pools take their output size") {
  checkCalls({
      {"adaptive_avg_pool2d.default(float32[b, 8, z, w], [1, 1])", "float32[b, 8, 1, 1]"},
      {"adaptive_avg_pool2d.default(float32[b, 8, z, w], [n, 7])", "float32[b, 8, n, 7] if z >= 1"},
      {"adaptive_max_pool1d.default(float32[8, n], [3])", "float32[8, 3], int64[8, 3]"},
      {"fractional_max_pool2d.default(float32[b, 3, h, 9], [2, 2], [4, 4], float32[b, 3, 2])",
       "float32[b, 3, 4, 4], int64[b, 3, 4, 4] if h >= 5"},
  });
}

TEST_CASE("pools refuse what eager refuses") {
  checkCalls({
      {"max_pool2d.default(float32[2, 3, 8, 8], [2, 2], [2, 2], [2, 2])", "error: the padding [2, 2] must lie between"},
      {"max_pool2d.default(float32[8, 8], [2, 2])", "error: the input must have 3 or 4 dimensions"},
      {"avg_pool2d.default(float32[2, 0, 8, 8], [2, 2])", "error: only the batch may be empty"},
      {"avg_pool2d.default(float32[2, 3, 1, 8], [2, 2])", "error: the kernel spans 2"},
  });
}

TEST_CASE("upsampling takes sizes or scale factors") {
  checkCalls({
      {"upsample_nearest2d.vec(float32[b, 3, h, w], None, [2.0, 2.0])", "float32[b, 3, 2*h, 2*w]"},
      {"upsample_linear1d.vec(float32[b, 3, n], None, False, [0.5])", "float32[b, 3, n // 2] if n >= 2"},
      {"upsample_linear1d.vec(float32[1, 3, 90], None, False, [0.7])", "float32[1, 3, 62]"},
      {"upsample_bicubic2d.vec(float32[1, 8, 4, 4]:[128, 1, 32, 8], [h, w], False, None)",
       "float32[1, 8, h, w]:[8*h*w, 1, 8*w, 8]"},
      {"upsample_nearest1d_backward.default(float32[b, 3, 2*n], [2*n], [b, 3, n])", "float32[b, 3, n]"},
      {"upsample_nearest1d.vec(float32[1, 3, 4], [8], [2.0])", "error: give either output_size or scale_factors"},
  });
}

TEST_CASE("grids give the output its spatial sizes") {
  checkCalls({
      {"grid_sampler.default(float32[b, 3, h, w], float32[n, 5, 7, 2], 0, 0, False)", "float32[b, 3, 5, 7] if b == n"},
      {"grid_sampler.default(float32[1, 3, 4, 4, 4], float32[1, 2, 2, 2, 3], 2, 0, False)", "float32[1, 3, 2, 2, 2]"},
      {"affine_grid_generator.default(float32[b, 2, 3], [b, 8, h, w], False)", "float32[b, h, w, 2]"},
      {"affine_grid_generator_backward.default(float32[b, h, w, 2], [b, 8, h, w], False)",
       "float32[b, 2, 3]:[6, 1, 2]"},
  });
}

TEST_CASE("regions of detection models") {
  checkCalls({
      {"torchvision.roi_align.default(float32[b, 8, h, w], float32[z, 5], 1.0, 7, 7, 2, False)", "float32[z, 8, 7, 7]"},
      {"torchvision.ps_roi_pool.default(float32[b, 8, h, w], float32[z, 5], 1.0, 2, 2)",
       "float32[z, 2, 2, 2], int32[z, 2, 2, 2]"},
      {"torchvision.roi_pool.default(float32[b, 8, h, w], float32[z, 4], 1.0, 2, 2)",
       "error: each box takes 5 numbers"},
      {"torchvision.nms.default(float32[n, 4], float32[n], 0.5)", "int64[u0]"},
  });
}

TEST_CASE("some kernels lay their out= tensor out afresh") {
  checkCalls({
      {"adaptive_avg_pool2d.out(float32[2, 8, 4, 3]:[96, 1, 24, 8], [5, 3], out=float32[2, 8, 5, 3])",
       "float32[2, 8, 5, 3]:[120, 1, 24, 8] view"},
      {"upsample_nearest2d.out(float32[2, 8, 4, 3]:[96, 1, 24, 8], [5, 3], out=float32[2, 8, 5, 3])",
       "float32[2, 8, 5, 3] view"},
  });
}

}  // namespace metatrace::test
