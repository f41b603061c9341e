#pragma once

#include "metatrace/tensor/dtype.h"
#include "metatrace/tensor/layout.h"

#include <array>

namespace metatrace {

/// How a view was made, which decides whether autograd lets it be written to. In the order of PyTorch's `CreationMeta`.
enum class ViewKind : uint8_t { Default, InCustomFunction, MultiOutput, NoGrad, Inference };

/// `default`, `in_custom_function`, `multi_output`, `no_grad`, `inference`.
std::string_view name(ViewKind kind);
inline std::string toString(ViewKind kind) { return std::string(name(kind)); }

struct SparseTraits {
  int64_t sparseDims = 0;
  int64_t denseDims = 0;
  /// COO only.
  bool isCoalesced = false;
  /// BSR and BSC only.
  std::array<int64_t, 2> blockSize = {};
  DType indexDtype = DType::Int64;
};

/// The dimension of a jagged tensor whose size differs from row to row.
struct RaggedSize {
  int64_t dim = 1;
  /// Equal for tensors whose rows have the same lengths by construction.
  int64_t id = 0;
};

/// What a real tensor and its fake have in common, beyond what a MetaTensor holds.
struct TensorTraits {
  Layout layout = Layout::Strided;
  /// False where the source cannot say. A fake that is no leaf has a history, of which nothing else is kept.
  bool isLeaf = true;
  bool isInference = false;
  bool isParameter = false;
  bool isBuffer = false;
  /// A buffer that belongs in its module's saved state.
  bool isPersistent = false;
  bool isReadOnly = false;
  /// The producer exported a copy, so the aliases of the original cannot be found.
  bool isCopy = false;
  /// Counts only for a view.
  ViewKind viewKind = ViewKind::Default;
  /// Counts only for the sparse layouts.
  SparseTraits sparse = {};
  /// Counts only for the jagged layout.
  RaggedSize ragged = {};
};

inline bool isSparse(Layout layout) {
  return layout != Layout::Strided && layout != Layout::Mkldnn && layout != Layout::Jagged;
}

}  // namespace metatrace
