#pragma once

// Which kernel eager picks for scaled_dot_product_attention, on the target's GPU and release.

#include "metatrace/ops/op_call.h"
#include "metatrace/tensor/target.h"

namespace metatrace::aten {

constexpr std::string_view kWhichAttentionKernel = "which attention kernel runs";

/// The operands are `[..., heads, length, head size]`.
struct Attention {
  MetaTensor query, key, value;
  /// Null if there is none.
  MetaTensor mask = {};
  SymFloat dropout = 0.0;
  bool isCausal = false;
  bool groupsQueries = false;

  /// Whether the kernel must keep what its gradient needs.
  bool needsGrad() const;
};

struct KernelChoice {
  struct Candidate {
    AttentionKernel kernel;
    SymBool takes;
    /// Where it is the first kernel that takes the call.
    SymBool runs;
  };

  /// In the order in which they are tried. Wherever eager accepts the call, exactly one runs.
  std::vector<Candidate> candidates;
  /// cuDNN may run in place of any candidate, depending on how PyTorch was built.
  bool mayBeCudnn = false;
};

/// Makes no decision. Requires that an enabled kernel takes the call.
KernelChoice attentionKernels(OpCall& op, const Attention& call);
/// Picks the one that runs, with layout guards.
AttentionKernel decideKernel(OpCall& op, const KernelChoice& choice);
[[noreturn]] void throwKernelUnknown();

/// Where the tensor starts at a multiple of 16 bytes, and where each of its rows does. CUDA's kernels load that many.
SymBool hasAlignedStart(const MetaTensor& tensor);
SymBool hasAlignedRows(const MetaTensor& tensor);

}  // namespace metatrace::aten
