#pragma once

#include "aten/convolution/spatial.h"

namespace metatrace::aten {

/// Most pools keep channels-last for sequences and images, and not for volumes.
inline KeepsFormat keptBelowVolumes(size_t count) { return count < 3 ? kEverywhere : kNowhere; }

/// The strides of a pool's result, of `sizes` with `count` spatial dimensions. Eager pools a sequence as an image of
/// height 1.
Strides pooledStrides(OpCall& op, const MetaTensor& self, const Dims& sizes, size_t count, KeepsFormat keeps);

/// Returns a max pool's values and its indices, which are laid out alike.
void returnWithIndices(OpCall& op, const Dims& sizes, const Strides& strides, DType dtype);

/// Requires that the `indices` argument has these sizes.
void requireIndices(OpCall& op, const Dims& sizes);

/// Adds a rule for `count` spatial dimensions, which replaces the `{}` or each `{0}` in the name and the schema.
RuleTable::Entry addSpatialRule(RuleTable& rules, size_t count, std::string_view name, std::string_view schema,
                                void (*rule)(OpCall&, size_t));

/// The CPU's autocast widens the pools of volumes, and not those of sequences or images.
inline CastPolicy widenedInVolumes(size_t count) { return count == 3 ? CastPolicy::Float32 : CastPolicy::None; }

/// The scratch memory of pooling in `count` dimensions: a copy of an input that is neither contiguous nor
/// channels-last.
CountFunction pooledCopy(size_t count);

void registerAdaptivePoolRules(RuleTable& rules);
void registerGridRules(RuleTable& rules);
void registerRegionRules(RuleTable& rules);
void registerUpsampleRules(RuleTable& rules);
void registerWindowPoolRules(RuleTable& rules);

}  // namespace metatrace::aten
