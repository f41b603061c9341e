#include "support/call_cases.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("Fourier transforms put their dimensions innermost") {
  checkCalls({
      {"fft_rfft.default(float32[b, n])", "complex64[b, n // 2 + 1]"},
      {"fft_rfft.default(float32[b, n], 16)", "complex64[b, 9]"},
      {"fft_fft.default(int64[b, 3, 4], None, 1)", "complex64[b, 3, 4]:[12, 1, 3]"},
      {"fft_irfft.default(complex128[b, 5])", "float64[b, 8]"},
      {"fft_rfft2.default(float32[b, c, h, 8])", "complex64[b, c, h, 5]"},
      {"fft_irfft2.default(complex64[b, c, h, 5], [h, 8])", "float32[b, c, h, 8]"},
      {"fft_fftn.default(float32[b, s, 32], None, [1, 2])", "complex64[b, s, 32]"},
      {"fft_fftshift.default(complex64[b, n])", "complex64[b, n]"},
      {"fft_rfft.default(complex64[b, n])", "error: the input must be real"},
      {"fft_irfft.default(complex64[b, 1])", "error: a transform needs at least one point"},
      {"fft_fftn.default(float32[b, n], None, [1, -1])", "error: dimension 1 is repeated"},
      {"fft_rfft.default(float32[b, n]@mps:0)", "unsupported"},
  });
}

TEST_CASE("a short-time transform has frequencies before frames") {
  checkCalls({
      {"stft.default(float32[b, 32], 16, 4, return_complex=True)", "complex64[b, 9, 5]:[45, 1, 9]"},
      {"stft.default(float32[32], 16, 4, return_complex=False)", "float32[9, 5, 2]:[2, 18, 1]"},
      {"istft.default(complex64[b, 9, 5], 16, 4)", "float32[b, 16]"},
      {"stft.default(float32[b, 8], 16, 4, return_complex=True)", "error: n_fft 16 does not fit"},
  });
}

}  // namespace metatrace::test
