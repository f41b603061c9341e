#include "metatrace/cuda/pointer.h"

#include <doctest/doctest.h>

#include "metatrace/support/errors.h"

TEST_CASE("a build without the toolkit says so") {
  int value = 0;
  CHECK_THROWS_WITH_AS((void)metatrace::cuda::findAllocation(&value), doctest::Contains("without the CUDA Toolkit"),
                       metatrace::Unsupported);
}
