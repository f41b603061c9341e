#pragma once

#include "metatrace/graph/propagate.h"

namespace metatrace {

/// A field in which the frontend's record of a value is not what was inferred.
struct RecordDifference {
  ValueId value;
  /// `dtype`, `device`, `sizes`, `strides`, `offset` or `value`.
  std::string_view field;
  std::string recorded;
  std::string inferred;
};

/// The first differing field of each value. Two formulas differ if that is proved, or shows at the example sizes.
/// Strides of size-1 dimensions, and the layout of an empty tensor, are not compared.
std::vector<RecordDifference> compareWithRecords(const Inference& inference);

}  // namespace metatrace
