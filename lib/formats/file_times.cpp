#include "metatrace/formats/file_times.h"

#include <fcntl.h>
#include <llvm/Support/CheckedArithmetic.h>
#include <sys/stat.h>

namespace metatrace {

FileTimes FileTimes::of(const std::string& path) {
  struct statx status = {};
  if (::statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, STATX_BTIME | STATX_MTIME, &status) != 0) return {};
  auto known = [&](unsigned field, const statx_timestamp& time) -> int64_t {
    const auto nanoseconds = llvm::checkedMulAdd<int64_t>(time.tv_sec, 1'000'000'000, time.tv_nsec);
    return (status.stx_mask & field) != 0 && nanoseconds ? *nanoseconds : 0;
  };
  return {known(STATX_BTIME, status.stx_btime), known(STATX_MTIME, status.stx_mtime)};
}

}  // namespace metatrace
