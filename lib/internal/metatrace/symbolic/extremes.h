#pragma once

// How large a formula can get: within ranges of its symbols, whatever the data, and among many formulas.

#include "metatrace/symbolic/shape_env.h"

#include <map>

namespace metatrace {

/// Ranges for symbols, by name. One that it lacks has its declared range.
using Box = std::map<std::string, Range, std::less<>>;

/// Bounds that hold at every point of the box where the formula is defined. At a single point they are exact.
/// Neither uses guards, so a guard itself can be asked about.
Range rangeWithin(SymInt value, const Box& box);
Truth truthWithin(SymBool condition, const Box& box);

/// A formula without data-dependent symbols that is never less than `value`, by their ranges, facts and guards.
/// Empty if none is found.
std::optional<SymInt> boundOverData(const ShapeEnv& env, SymInt value);

/// The maximum of the values, which must be at least one, without those that are proved never to exceed the rest.
/// Where a loop over `max` is quadratic, this is near linear for thousands of values with few distinct terms.
SymInt maximum(std::span<const SymInt> values);

}  // namespace metatrace
