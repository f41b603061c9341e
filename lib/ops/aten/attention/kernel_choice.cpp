#include "aten/attention/kernel_choice.h"

#include "aten/releases.h"

namespace metatrace::aten {
namespace {

constexpr int64_t kLoadBytes = 16;
/// The longest that a CUDA grid may be along its second and third axes.
constexpr int64_t kLongestGridSide = 65535;

bool isHalfPrecision(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
int computeCapability() { return currentModes().target.gpu().computeCapability; }
/// Hopper's and Blackwell's, where cuDNN's kernel is the fastest.
bool isDataCenterGpu() { return computeCapability() == 90 || computeCapability() == 100; }

/// The conditions under which each fused kernel takes a call whose operands have 4 dimensions.
class FusedKernels {
public:
  explicit FusedKernels(const Attention& call)
      : call_(call), query_(call.query), key_(call.key), value_(call.value), head_(query_.size(-1)),
        valueHead_(value_.size(-1)) {}

  SymBool mayBeCpuFlash() const { return (call_.dropout <= 0.0) & hasFusedSizes(isTorchSince({2, 9})); }

  SymBool cpuFlash() const {
    if (!isFloating(query_.dtype()) || !hasPlainMask()) return false;
    return mayBeCpuFlash() & (head_ == valueHead_) & hasDenseHeads() & hasKeys();
  }

  SymBool flash() const {
    if (!isHalfPrecision(query_.dtype()) || call_.mask) return false;
    SymBool takes = hasFusedSizes(true) & (hasDenseHeads() | (head_ == 1)) & hasKeys();
    takes &= (head_ == valueHead_) & (head_ <= 256);
    if (call_.isCausal) takes &= query_.size(-2) == key_.size(-2);
    if (isTorchSince({2, 15})) takes &= fitsGrid();
    // These GPUs have too little shared memory for the gradient of the largest heads.
    const int capability = computeCapability();
    if (call_.needsGrad() && ((capability >= 86 && capability <= 89) || capability >= 120))
      takes &= (head_ <= 192) | ((head_ > 224) & (call_.dropout <= 0.0));
    return takes;
  }

  SymBool efficient() const {
    if (!isHalfPrecision(query_.dtype()) && query_.dtype() != DType::Float32) return false;
    const int64_t alignment = kLoadBytes / itemSize(query_.dtype());
    SymBool takes = hasFusedSizes(isTorchSince({2, 14})) & hasDenseHeads() & hasDenseMask() & hasKeys();
    takes &= (mod(head_, alignment) == 0) & (mod(valueHead_, alignment) == 0);
    for (const MetaTensor* operand : {&query_, &key_, &value_}) {
      if (isTorchSince({2, 13})) takes &= hasAlignedStart(*operand);
      if (isTorchSince({2, 16})) takes &= hasAlignedRows(*operand);
    }
    return takes;
  }

  SymBool cudnn() const {
    if (!isHalfPrecision(query_.dtype()) || !hasPlainMask()) return false;
    SymBool takes = hasOneBatchSize() & hasDenseHeads() & hasDenseMask() & hasKeys() & hasCudnnHeads();
    if (!call_.groupsQueries) takes &= hasFusedSizes(false);
    takes &= (key_.size(-2) != 1) & ((query_.size(-2) != 1) | (call_.dropout == 0.0));
    if (isTorchSince({2, 13})) takes &= fitsGrid();
    // It rounds the probability to sixteenths.
    if (isTorchSince({2, 12})) takes &= toFloat(floor(call_.dropout * 16.0)) == call_.dropout * 16.0;
    return takes;
  }

private:
  SymBool hasOneBatchSize() const { return (query_.size(0) == key_.size(0)) & (query_.size(0) == value_.size(0)); }

  /// No fused kernel broadcasts, except that several query heads may share a key head.
  SymBool hasFusedSizes(bool allowsGroups) const {
    const SymBool fits = hasOneBatchSize() & (key_.size(1) == value_.size(1));
    if (call_.groupsQueries && allowsGroups) return fits;
    return fits & ((query_.size(1) == key_.size(1)) | (isTorchSince({2, 14}) ? key_.size(1) == 1 : SymBool(false)));
  }

  SymBool hasDenseHeads() const { return (query_.stride(-1) == 1) & (key_.stride(-1) == 1) & (value_.stride(-1) == 1); }
  SymBool hasDenseMask() const { return call_.mask ? call_.mask.stride(-1) == 1 : SymBool(true); }
  bool hasPlainMask() const {
    return !call_.mask || (!call_.mask.requiresGrad() && (call_.mask.rank() == 2 || call_.mask.rank() == 4));
  }

  /// Whether there is something to attend to. An empty query has no layout to choose.
  SymBool hasKeys() const {
    SymBool has = true;
    if (!key_.size(-2).isSameAs(query_.size(-2))) has &= (key_.size(-2) != 0) | (query_.size(-2) == 0);
    if (!head_.isSameAs(valueHead_)) has &= head_ != 0;
    return has;
  }

  SymBool fitsGrid() const { return (query_.size(0) <= kLongestGridSide) & (query_.size(1) <= kLongestGridSide); }

  SymBool hasCudnnHeads() const {
    const SymBool areAligned = (mod(head_, 8) == 0) & (mod(valueHead_, 8) == 0);
    auto areAtMost = [&](int64_t limit) { return (head_ <= limit) & (valueHead_ <= limit); };
    auto are = [&](int64_t own, int64_t ofValue) { return (head_ == own) & (valueHead_ == ofValue); };
    if (!isDataCenterGpu()) return areAligned & areAtMost(128);
    if (!isTorchSince({2, 14}))
      return areAligned & (computeCapability() == 90 ? areAtMost(256) : areAtMost(128) | are(192, 128));
    return areAligned & (call_.needsGrad() ? areAtMost(128) | are(192, 128) | are(256, 256) : areAtMost(256));
  }

  const Attention& call_;
  const MetaTensor &query_, &key_, &value_;
  SymInt head_, valueHead_;
};

InlineVector<AttentionKernel, 4> kernelsInOrder(OpCall& op) {
  using enum AttentionKernel;
  const Device device = op.device();
  if (device.isMeta()) return {Math};
  if (!device.isCpu() && !device.isCuda())
    op.unsupported(fmt::format("the attention kernels of {} are not known", device));
  const AttentionSettings& settings = currentModes().target.attention;
  AttentionSettings::Order order{Flash, Efficient, Math, Cudnn};
  if (device.isCuda() && isDataCenterGpu() && isTorchSince({2, 11})) order = {Cudnn, Flash, Efficient, Math};
  if (device.isCuda()) order = settings.priority.value_or(order);
  InlineVector<AttentionKernel, 4> kernels;
  for (const AttentionKernel kernel : order)
    if (settings.enables(kernel) && (device.isCuda() || kernel == Flash || kernel == Math)) kernels.push_back(kernel);
  return kernels;
}

/// PyTorch 2.9 and 2.10 try cuDNN first only with some versions of it.
bool isCudnnsPlaceUnknown(const OpCall& op) {
  const AttentionSettings& settings = currentModes().target.attention;
  return op.device().isCuda() && isDataCenterGpu() && isTorchSince({2, 9}) && !isTorchSince({2, 11}) &&
         settings.enables(AttentionKernel::Cudnn) && !settings.priority;
}

bool hasFusedRanks(const Attention& call) {
  return call.query.rank() == 4 && call.key.rank() == 4 && call.value.rank() == 4;
}

/// `isTried` is where no earlier kernel has taken the call.
SymBool takesCall(OpCall& op, AttentionKernel kernel, const Attention& call, SymBool isTried) {
  if (kernel == AttentionKernel::Math) return true;
  if (!hasFusedRanks(call)) return false;
  const FusedKernels kernels(call);
  // Eager reads the mask's last two sizes while it asks these two kernels.
  if (call.mask && call.mask.rank() < 2 && !call.mask.requiresGrad()) {
    const SymBool isRead = op.device().isCpu()
                               ? kernels.mayBeCpuFlash() & SymBool(isFloating(call.query.dtype()))
                               : SymBool(kernel == AttentionKernel::Cudnn && isHalfPrecision(call.query.dtype()));
    op.require(!(isTried & isRead), "the mask must have at least 2 dimensions");
  }
  if (op.device().isCpu()) return kernels.cpuFlash();
  if (kernel == AttentionKernel::Flash) return kernels.flash();
  return kernel == AttentionKernel::Cudnn ? kernels.cudnn() : kernels.efficient();
}

}  // namespace

bool Attention::needsGrad() const {
  return currentModes().isGradEnabled && (query.requiresGrad() || key.requiresGrad() || value.requiresGrad());
}

SymBool hasAlignedStart(const MetaTensor& tensor) {
  return mod(tensor.offset() * itemSize(tensor.dtype()), kLoadBytes) == 0;
}

SymBool hasAlignedRows(const MetaTensor& tensor) {
  SymBool areAligned = true;
  for (int64_t dim = 0; dim + 1 < tensor.rank(); ++dim)
    areAligned &= (tensor.size(dim) <= 1) | (mod(tensor.stride(dim) * itemSize(tensor.dtype()), kLoadBytes) == 0);
  return areAligned;
}

KernelChoice attentionKernels(OpCall& op, const Attention& call) {
  KernelChoice choice;
  choice.mayBeCudnn = isCudnnsPlaceUnknown(op) && !op.proves(!takesCall(op, AttentionKernel::Cudnn, call, false));
  SymBool isTried = true;
  for (const AttentionKernel kernel : kernelsInOrder(op)) {
    const SymBool takes = takesCall(op, kernel, call, isTried);
    if (op.proves(!takes)) continue;
    if (op.proves(takes)) {
      choice.candidates.push_back({kernel, true, isTried});
      return choice;
    }
    choice.candidates.push_back({kernel, takes, isTried & takes});
    isTried &= !takes;
  }
  op.require(!isTried, "none of the attention kernels that are enabled takes these operands");
  return choice;
}

void throwKernelUnknown() {
  OpCall::unsupported(fmt::format("whether PyTorch {} picks cuDNN's attention on this GPU depends on its build",
                                  toString(currentModes().target.torch)));
}

AttentionKernel decideKernel(OpCall& op, const KernelChoice& choice) {
  if (choice.mayBeCudnn && choice.candidates.front().kernel != AttentionKernel::Cudnn) throwKernelUnknown();
  for (const KernelChoice::Candidate& candidate : std::span(choice.candidates).first(choice.candidates.size() - 1))
    if (op.decideLayout(candidate.takes, kWhichAttentionKernel)) return candidate.kernel;
  return choice.candidates.back().kernel;
}

}  // namespace metatrace::aten
