#include "metatrace/tensor/container.h"

#include "metatrace/tensor/format.h"
#include "metatrace/tensor/strides.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {

static bool varies(SymInt size) { return size.isSameAs(Container::kVaries); }

SymInt Container::length() const {
  SymInt total = 0;
  for (const Run& run : runs) total += run.count;
  return total;
}

SharedContainer shareContainer(ShapeEnv& env, Container container) {
  std::vector<Container::Run> runs;
  SymInt bytes = 0;
  bool areBytesKnown = true;
  for (Container::Run& run : container.runs) {
    if (run.count.isSameAs(0)) continue;
    if (!run.sizes || llvm::any_of(*run.sizes, varies)) areBytesKnown = false;
    if (areBytesKnown) bytes += run.count * packedBytes(product(*run.sizes), container.dtype);
    if (!runs.empty() && run.sizes && runs.back().sizes && areEqual(*run.sizes, *runs.back().sizes).isTrue())
      runs.back().count += run.count;
    else
      runs.push_back(std::move(run));
  }
  constexpr size_t kMostRuns = 1024;
  container.runs = runs.size() > kMostRuns ? std::vector{blendRuns(env, runs)} : std::move(runs);
  if (!areBytesKnown) bytes = env.newUnbacked({.min = 0}, "the bytes of items whose sizes are not known");
  container.storage = std::make_shared<Storage>(env, Device(), select(container.isPresent, bytes, 0));
  return std::make_shared<const Container>(std::move(container));
}

std::optional<Dims> commonSizes(const ShapeEnv& env, const Container::Run& a, const Container::Run& b) {
  if (!a.sizes || !b.sizes || a.sizes->size() != b.sizes->size()) return std::nullopt;
  Dims sizes = *a.sizes;
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    if (!env.proves(sizes[dim] == (*b.sizes)[dim])) sizes[dim] = Container::kVaries;
  return sizes;
}

Container::Run blendRuns(const ShapeEnv& env, std::span<const Container::Run> runs) {
  Container::Run all{0, runs.empty() ? std::nullopt : runs.front().sizes};
  for (const Container::Run& run : runs) all = {all.count + run.count, commonSizes(env, all, run)};
  return all;
}

std::string toString(const Container& container) {
  std::string text;
  for (const Container::Run& run : container.runs) {
    std::string sizes = run.sizes ? "" : "...";
    for (const SymInt size : run.sizes.value_or(Dims()))
      (sizes += sizes.empty() ? "" : ", ") += varies(size) ? "?" : toString(size);
    if (container.isSequence) text += fmt::format("{}{} x ", text.empty() ? "" : ", ", run.count);
    text += fmt::format("{}[{}]", container.dtype, sizes);
  }
  if (container.runs.empty()) text = fmt::format("no {}", container.dtype);
  if (container.isSequence) text = "sequence(" + text + ")";
  return container.isOptional ? "optional(" + text + ")" : text;
}

}  // namespace metatrace
