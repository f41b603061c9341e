#include "support/call_cases.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("convolutions give formulas, and guard only what eager needs") {
  checkCalls({
      {"conv2d.default(float32[z, 3, h, w], float32[8, 3, 3, 3], float32[8], [1, 1], [1, 1])", "float32[z, 8, h, w]"},
      {"conv2d.default(float32[b, 3, h, w], float32[8, 3, 7, 7], None, [2, 2], [3, 3])",
       "float32[b, 8, (h + 1) // 2, (w + 1) // 2]"},
      {"conv1d.default(float32[b, 4, (h + 15) // 16], float32[8, 4, 3], None, [2], [1])",
       "float32[b, 8, (h + 31) // 32]"},
      {"conv2d.default(float32[b, 3, h, w], float32[8, 3, 16, 16], None, [16, 16])",
       "float32[b, 8, h // 16, w // 16] if h >= 16, w >= 16"},
      {"conv1d.default(float32[b, c, n], float32[8, 2, 1], groups=2)", "float32[b, 8, n] if c == 4"},
      {"conv1d.default(float32[4, n], float32[8, 4, 3], None, [1], [2], [2])", "float32[8, n]"},
      {"conv2d.padding(float32[b, 3, h, w], float32[8, 3, 4, 3], None, [1, 1], 'same')", "float32[b, 8, h, w]"},
      {"conv_transpose2d.input(float32[b, 8, h, w], float32[8, 2, 3, 3], float32[4], [2, 2], [1, 1], [1, 1], 2)",
       "float32[b, 4, 2*h, 2*w]"},
      {"conv_tbc.default(float32[t, b, 4], float32[3, 4, 6], float32[6], 1)", "float32[t, b, 6]"},
  });
}

TEST_CASE("a convolution's layout is its backend's") {
  checkCalls({
      {"conv2d.default(float32[b, 3, h, w]:[3*h*w, 1, 3*w, 3], float32[8, 3, 1, 1])",
       "float32[b, 8, h, w]:[8*h*w, 1, 8*w, 8]"},
      {"conv2d.default(float32[2, 3, 8, 8], float32[4, 3, 3, 3]:[27, 1, 9, 3])", "float32[2, 4, 6, 6]:[144, 1, 24, 4]"},
      {"conv2d.default(float32[2, 3, 8, 8]:[192, 1, 24, 3]@meta, float32[4, 3, 3, 3]@meta)",
       "float32[2, 4, 6, 6]@meta"},
      {"conv2d.default(float64[2, 3, 8, 8]:[192, 1, 24, 3]@cuda, float64[4, 3, 3, 3]@cuda)",
       "float64[2, 4, 6, 6]@cuda"},
      {"conv3d.default(float32[2, 3, 4, 4, 4]:[192, 1, 48, 12, 3], float32[4, 3, 3, 3, 3])",
       "float32[2, 4, 2, 2, 2]:[32, 1, 16, 8, 4]"},
      {"conv3d.default(float32[1, 3, 4, 4, 4]:[192, 1, 48, 12, 3], float32[4, 3, 3, 3, 3])", "float32[1, 4, 2, 2, 2]"},
      {"conv1d.default(float32[2, 4, 9]:[36, 1, 4], float32[8, 4, 3])", "float32[2, 8, 7]"},
      {"conv1d.default(float16[4, 16, 1]:[16, 1, 16], float16[16, 1, 4], None, [1], [3], [1], 16)",
       "float16[4, 16, 4]"},
      {"conv2d.default(float32[2, 3, 8, 8]:[192, 1, 24, 3]@mps, float32[4, 3, 3, 3]@mps)",
       "unsupported: whether mps keeps"},
  });
}

TEST_CASE("convolution gradients follow the mask") {
  checkCalls({
      {"convolution_backward.default(float32[b, 8, n], float32[b, 4, n], float32[8, 4, 3], [8], [1], [1], [1], False, "
       "[0], 1, [True, True, True])",
       "float32[b, 4, n], float32[8, 4, 3], float32[8]"},
      {"convolution_backward.default(float32[b, 8, n], float32[b, 4, n], float32[8, 4, 3], [0], [1], [1], [1], False, "
       "[0], 1, [False, True, False])",
       "None, float32[8, 4, 3], None"},
  });
}

TEST_CASE("convolutions refuse what eager refuses") {
  checkCalls({
      {"conv2d.default(float32[2, 3, 2, 8], float32[4, 3, 3, 3])", "error: the kernel spans 3"},
      {"conv2d.default(float32[2, 5, 8, 8], float32[4, 3, 3, 3])",
       "error: the input's and the weight's channels differ"},
      {"conv2d.default(float32[2, 3, 8, 8], float64[4, 3, 3, 3])", "error: dtypes differ"},
      {"conv1d.padding(float32[2, 3, 8], float32[4, 3, 3], None, [2], 'same')",
       "error: padding='same' needs a stride of 1"},
      {"conv_transpose1d.default(float32[2, 3, 8], float32[3, 3, 3], None, [2], [0], [2])",
       "error: the output padding"},
  });
}

TEST_CASE("padding adds to the last sizes") {
  checkCalls({
      {"pad.default(float32[b, h, 8], [0, 0, 0, z])", "float32[b, h + z, 8]"},
      {"constant_pad_nd.default(float32[b, n], [-2, 1])", "float32[b, n - 1] if n >= 2"},
      {"constant_pad_nd.default(float32[b, 3, h, w]:[3*h*w, 1, 3*w, 3], [0, 0, 0, z])",
       "float32[b, 3, h + z, w]:[3*h*w + 3*w*z, 1, 3*w, 3]"},
      {"constant_pad_nd.default(float32[3, 4]:[1, 3], [0, -1])", "float32[3, 3]:[1, 3]"},
      {"constant_pad_nd.default(float32[3, 4]:[1, 3], [0, 1])", "float32[3, 5]"},
      {"pad.default(float32[b, 3, n], [2, 2], 'reflect')", "float32[b, 3, n + 4] if n >= 3"},
      {"pad.default(float32[b, 3, n], [2, 2], 'replicate')", "float32[b, 3, n + 4]"},
      {"pad.default(float32[b, 3, n], [2, 2], 'circular')", "float32[b, 3, n + 4] if n >= 2"},
      {"pad.default(float32[2, 3, 4], [1, 1], 'reflect', 1.0)", "error: only constant padding takes a value"},
      {"pad.default(float32[2, 3, 4], [1, 1, 1])", "error: the padding [1, 1, 1] must come in pairs"},
  });
}

TEST_CASE("patches and shuffles move elements between dimensions") {
  checkCalls({
      {"im2col.default(float32[b, 3, h, w], [3, 3], [1, 1], [1, 1], [1, 1])", "float32[b, 27, h*w]"},
      {"col2im.default(float32[b, 27, h*w], [h, w], [3, 3], [1, 1], [1, 1], [1, 1])", "float32[b, 3, h, w]"},
      {"col2im.default(float32[2, 27, 5], [4, 4], [3, 3], [1, 1], [0, 0], [1, 1])",
       "error: the numbers of columns and of patches differ"},
      {"pixel_shuffle.default(float32[b, 12, h, w], 2)", "float32[b, 3, 2*h, 2*w]"},
      {"pixel_unshuffle.default(float32[b, 3, h, 2*w], 2)", "float32[b, 12, h // 2, w] if h % 2 == 0"},
      {"channel_shuffle.default(float32[b, 6, n], 4)", "error: the size 6 is not divisible by 4"},
  });
}

}  // namespace metatrace::test
