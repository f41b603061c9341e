#include "driver/driver.h"

#include <doctest/doctest.h>

#include <string>

#include "double/double.h"
#include "metatrace/support/errors.h"

using namespace metatrace;
using namespace metatrace::cuda;
using doctest::Contains;

TEST_CASE("loading starts the driver, and does nothing else") {
  doubleReset();
  loadDriver("libcuda.so.1");
  CHECK(std::string(doubleCalls()) == "cuInit ");
}

TEST_CASE("a driver that is missing, or lacks a function, is named") {
  CHECK_THROWS_WITH_AS(loadDriver("libcuda.so.absent"), Contains("no CUDA driver could be loaded: libcuda.so.absent"),
                       Unsupported);
  CHECK_THROWS_WITH_AS(loadDriver("libm.so.6"), Contains("too old: it has no cu"), Unsupported);
}

TEST_CASE("a driver that doesn't start says why") {
  const struct {
    CUresult error;
    const char* reason;
  } cases[] = {
      {CUDA_ERROR_NO_DEVICE, "the CUDA driver did not start: no device (CUDA_ERROR_NO_DEVICE)"},
      {CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "versions differ (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)"},
      {CUDA_ERROR_NOT_INITIALIZED, "spawn it instead"},
  };
  for (const auto& c : cases) {
    doubleFail("cuInit", c.error);
    CHECK_THROWS_WITH_AS(loadDriver("libcuda.so.1"), Contains(c.reason), Unsupported);
  }
  doubleReset();
}

#ifdef TOOLKIT_STUB
TEST_CASE("the toolkit's stub has every function that is used, and is told from a driver") {
  CHECK_THROWS_WITH_AS(loadDriver(TOOLKIT_STUB), Contains("the CUDA Toolkit's stub"), Unsupported);
}
#endif
