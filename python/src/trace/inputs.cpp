#include "trace/inputs.h"

#include "metatrace/symbolic/parser.h"
#include "metatrace/tensor/format.h"

#include <algorithm>
#include <numeric>

namespace metatrace::python {
namespace {

SymInt declare(Recording& recording, const std::string& name, Range range, int64_t example, std::string meaning) {
  const SymInt symbol = recording.env().newSymbol(name, range, example, {.reason = std::move(meaning)});
  recording.examples()[name] = example;
  return symbol;
}

SymScalar parseFor(const std::string& subject, std::string_view formula, const NameResolver& resolve) {
  try {
    return parseExpression(formula, resolve);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", subject, error.what()));
  }
}

}  // namespace

SymInt declareSize(Recording& recording, std::string_view formula, int64_t example, Range range,
                   const std::string& subject) {
  if (example < range.min.value_or(example) || example > range.max.value_or(example))
    throw InputError(fmt::format("{} is {}, which is outside {}", subject, example, toString(range, formula)));

  std::string unknown;
  auto valueWith = [&](int64_t guess) {
    std::string other;
    const SymScalar value = parseFor(subject, formula, [&](std::string_view name) -> SymScalar {
      const auto known = recording.examples().find(name);
      if (known != recording.examples().end()) return SymInt(known->second);
      if (unknown.empty()) unknown = name;
      if (other.empty() && name != unknown) other = name;
      return SymInt(name == unknown ? guess : 1);
    });
    if (!other.empty())
      throw InputError(fmt::format("{} is {}, but no size is named {} or {}", subject, formula, unknown, other));
    return asInt(value);
  };
  const SymInt offset = valueWith(0);
  if (const SymInt scale = valueWith(1) - offset; !unknown.empty()) {
    if (!(scale > 0).isTrue())
      throw InputError(fmt::format("{} is {}, which does not determine {}", subject, formula, unknown));
    const Range own{range.min ? max(ceilDiv(*range.min - offset, scale), 0).constant() : std::nullopt,
                    range.max ? floorDiv(*range.max - offset, scale).constant() : std::nullopt};
    declare(recording, unknown, own, floorDiv(example - offset, scale).constant().value(),
            unknown == formula ? subject : fmt::format("a part of {}, which is {}", subject, formula));
  }

  const SymInt size = recording.env().parse(formula);
  if (const int64_t value = evaluate(size, recording.examples()); value != example)
    throw InputError(fmt::format("{} is {}, but {} is {} in this example", subject, example, formula, value));
  if (range.min) recording.env().require(size >= *range.min, "the range of " + subject);
  if (range.max) recording.env().require(size <= *range.max, "the range of " + subject);
  return size;
}

Dims declareStrides(Recording& recording, std::string_view input, const Dims& sizes,
                    const std::vector<int64_t>& exampleStrides) {
  auto exampleOf = [&](SymInt size) { return evaluate(size, recording.examples()); };
  std::vector<int64_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](int64_t dim) { return std::tuple(exampleStrides[dim], exampleOf(sizes[dim]) > 1, -dim); });

  Dims strides = sizes;
  SymInt extent = 1;
  int64_t exampleExtent = 1;
  for (const int64_t dim : order) {
    const int64_t example = exampleStrides[dim];
    const bool addressesNothing = exampleOf(sizes[dim]) <= 1;
    if (example == exampleExtent || (addressesNothing && !sizes[dim].isConstant()))
      strides[dim] = extent;
    else if (example == 0 || addressesNothing || extent.isConstant())
      strides[dim] = example;
    else
      strides[dim] = declare(recording, fmt::format("{}_stride{}", input, dim), {.min = 1}, example,
                             fmt::format("stride {} of {}", dim, input));
    if (strides[dim].isSameAs(0) || sizes[dim].isSameAs(1)) continue;
    extent = strides[dim] * sizes[dim];
    exampleExtent = exampleOf(strides[dim]) * std::max<int64_t>(exampleOf(sizes[dim]), 1);
  }
  return strides;
}

}  // namespace metatrace::python
