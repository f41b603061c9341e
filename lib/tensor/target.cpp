#include "metatrace/tensor/target.h"

#include "metatrace/support/errors.h"
#include "metatrace/tensor/typed_text.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

namespace metatrace {
namespace {

constexpr int64_t kMebibyte = int64_t{1} << 20;
constexpr int64_t kGigabyte = 1'000'000'000;

/// PyTorch's out-of-memory messages give what a process holds and what its allocator has reserved. In those cited
/// below, the difference is 0.2 to 0.6 GiB, and in other public logs of an H100 or a B200 up to 0.7. The rest of the
/// allowance is for cuDNN's workspaces, which no rule counts.
constexpr int64_t kOutside = 1024 * kMebibyte;

constexpr Gpu gpuRow(std::string_view name, int capability, int multiprocessors, int64_t mebibytes,
                     int64_t usableMebibytes, int64_t gigabytesPerSecond, double l2Mebibytes) {
  return {name,
          capability,
          mebibytes * kMebibyte,
          gigabytesPerSecond * kGigabyte,
          multiprocessors,
          usableMebibytes * kMebibyte,
          kOutside,
          static_cast<int64_t>(l2Mebibytes * kMebibyte)};
}

/// The memory is from published output of `nvidia-smi`, with ECC as it is by default. The usable part is from PyTorch's
/// messages or its `total_memory`, and moves by about 0.1 GiB between drivers. The multiprocessors and the nominal
/// bandwidth are those of the SXM model where there are several. Unless a row names another source, its multiprocessors
/// follow from the cores in specs.md of github.com/winston-zhang-orz/gpu-specs, and its total is in
/// research/phase4/GPU_BENCHMARK.md of github.com/wdwd720/BrainIR. Likewise its L2 cache is in
/// xla/backends/gpu/target_config/specs of github.com/openxla/xla.
constexpr std::array kGpus{
    // 22.06 GiB: the same GPU_BENCHMARK.md. L2: step2cuda/README.md of github.com/aalanwyr/face2cuda
    gpuRow("a10", 86, 72, 23028, 22589, 600, 6),
    // 79.25 GiB, 0.40 outside: github.com/HiDream-ai/VAREdit/issues/6
    gpuRow("a100", 80, 108, 81920, 81152, 2039, 40),
    // 39.50 GiB, 0.49 outside: github.com/TianheWu/CoSeR/issues/10
    gpuRow("a100-40gb", 80, 108, 40960, 40448, 1555, 40),
    // 81079 MiB, 132 multiprocessors: docs/rerun-differences-2026-11-21.md of
    // github.com/MaximumBeings/triton-from-first-principles. With other drivers, 79.22 GiB in
    // github.com/vllm-project/vllm/pull/12126, and 79.11 in github.com/vllm-project/vllm/issues/27508.
    gpuRow("h100", 90, 132, 81559, 81079, 3352, 50),
    // 22.03 GiB, 0.23 outside: github.com/ArcInstitute/evo2/issues/190
    // 58 multiprocessors: github.com/bottlerocket-os/bottlerocket-kernel-kit/pull/139
    // L2: github.com/Alawaji214/GPU-Median-Blurring
    gpuRow("l4", 89, 58, 23034, 22559, 300, 48),
    // 44.52 GiB, 0.50 outside: github.com/huggingface/sentence-transformers/issues/3214
    // L2: github.com/alvarobartt/cuda-device-query
    gpuRow("l40s", 89, 142, 46068, 45589, 864, 96),
    // 143156 MiB, 132 multiprocessors and L2: PyTorch's output in deploy/modal/src/llm/vllm/vlm/skywork_r1v.py of
    // github.com/ai-bot-pro/achatbot, at 859e216. XLA gives 50 MiB of L2.
    gpuRow("h200", 90, 132, 143771, 143156, 4800, 60),
    // 178.35 GiB, 148 multiprocessors and the bandwidth: github.com/pytorch/ao/pull/4002
    gpuRow("b200", 100, 148, 183359, 182631, 7672, 126.5),
    // github.com/RLinf/RLinf/issues/255. 23.52 GiB, 0.48 outside: github.com/pytorch/torchchat/issues/1341
    // 128 multiprocessors: gls/RTX4090_deviceQuery.py of github.com/thamada/nvidia-smi
    // L2: github.com/Seiyon/_ScanConversion
    gpuRow("rtx4090", 89, 128, 24564, 24084, 1008, 72),
    // github.com/noonghunna/club-3090/issues/1229. 31.37 GiB, 0.58 outside: github.com/Wan-Video/Wan2.1/issues/465
    // 170 multiprocessors: pocketmags.com/linux-format-magazine/may-2025/articles/nvidia-geforce-rtx-5090
    // L2: github.com/NVIDIA/nccl/issues/1637
    gpuRow("rtx5090", 120, 170, 32607, 32123, 1792, 96),
};

constexpr std::array<std::string_view, 4> kAttentionKernelNames{"math", "flash", "efficient", "cudnn"};

/// `RTX 4090` and `rtx-4090` both give `rtx4090`.
std::string lettersAndDigits(std::string_view text) {
  std::string kept;
  for (const char letter : trimTyped(text))
    if (letter != ' ' && letter != '-' && letter != '_') kept += llvm::toLower(letter);
  return kept;
}

}  // namespace

const Gpu& findGpu(std::string_view name) {
  const std::string wanted = lettersAndDigits(name);
  std::vector<llvm::StringRef> names;
  for (const Gpu& gpu : kGpus) {
    if (lettersAndDigits(gpu.name) == wanted) return gpu;
    names.emplace_back(gpu.name);
  }
  llvm::sort(names);
  throw InputError(fmt::format("the GPU '{}' is not one of {}", name, llvm::join(names, ", ")));
}

TorchVersion parseTorchVersion(std::string_view text) {
  llvm::StringRef rest = trimTyped(text);
  rest.consume_front("v");
  uint8_t major = 0;
  uint8_t minor = 0;
  if (rest.consumeInteger(10, major) || !rest.consume_front(".") || rest.consumeInteger(10, minor) ||
      !(rest.empty() || rest.startswith(".") || rest.startswith("+")))
    throw InputError(fmt::format("'{}' is no version of PyTorch, such as {}", text, toString(kNewestTorch)));
  const TorchVersion version{major, minor};
  if (version < kOldestTorch)
    throw InputError(fmt::format("PyTorch {} is older than {}, the oldest whose behaviour is known", toString(version),
                                 toString(kOldestTorch)));
  return version;
}

std::string toString(TorchVersion version) { return fmt::format("{}.{}", version.major, version.minor); }

std::string_view name(AttentionKernel kernel) { return kAttentionKernelNames[static_cast<size_t>(kernel)]; }

AttentionKernel parseAttentionKernel(std::string_view name) {
  const auto* found = llvm::find(kAttentionKernelNames, name);
  if (found == kAttentionKernelNames.end()) throw InputError(fmt::format("'{}' is no attention kernel", name));
  return static_cast<AttentionKernel>(found - kAttentionKernelNames.begin());
}

const Gpu& Target::gpu() const {
  static const Gpu& usual = findGpu("h100");
  return namedGpu ? *namedGpu : usual;
}

Target Target::with(std::string_view gpuName, std::string_view torchVersion) const {
  Target chosen = *this;
  if (!gpuName.empty()) chosen.namedGpu = &findGpu(gpuName);
  if (&chosen.gpu() != &gpu()) chosen.namedBudget.reset();  // One GPU's budget is not another's.
  if (!torchVersion.empty()) {
    chosen.torch = parseTorchVersion(torchVersion);
    chosen.isTorchAssumed = false;
  }
  return chosen;
}

}  // namespace metatrace
