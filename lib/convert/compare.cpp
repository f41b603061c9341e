#include "compare.h"

#include "checks.h"
#include "metatrace/tensor/format.h"

#include <algorithm>

namespace metatrace {
namespace {

std::string toString(bool value) { return value ? "true" : "false"; }
std::string toString(int64_t value) { return std::to_string(value); }
std::string toString(Layout layout) { return std::string(name(layout)); }
std::string toString(const std::string& text) { return text; }
std::string toString(const std::array<int64_t, 2>& pair) { return metatrace::toString(Ints(pair)); }

/// Keeps the first difference. Values become text only then.
class FieldChecker {
public:
  template <class T>
  void operator()(std::string_view field, const T& real, const T& fake) {
    if (!first && real != fake) first = {std::string(field), toString(real), toString(fake)};
  }
  void operator()(std::string_view field, const Ints& real, const Ints& fake) {
    if (!first && !std::ranges::equal(real, fake)) first = {std::string(field), toString(real), toString(fake)};
  }

  std::optional<Difference> first;
};

/// A ragged size has no example, so `raggedEntry` takes the real tensor's word for it.
Ints examplesOf(const ShapeEnv& env, const Dims& formulas, const Ints& real, std::optional<size_t> raggedEntry) {
  Ints examples;
  for (size_t i = 0; i < formulas.size(); ++i)
    examples.push_back(i == raggedEntry && i < real.size() ? real[i] : env.example(formulas[i]));
  return examples;
}

void checkGeometry(FieldChecker& check, const RealTensor& real, const FakeTensor& fake) {
  const ShapeEnv& env = fake.storage()->env();
  auto ifJagged = [&](size_t entry) {
    return fake.traits.layout == Layout::Jagged ? std::optional(entry) : std::nullopt;
  };
  check("sizes", real.sizes, examplesOf(env, fake.sizes(), real.sizes, ifJagged(fake.traits.ragged.dim)));
  if (!hasStorage(real)) return;
  check("strides", real.strides, examplesOf(env, fake.strides(), real.strides, ifJagged(0)));
  if (!fake.isSharingInferred) check("offset", real.offset, env.example(fake.offset()));
}

void checkTraits(FieldChecker& check, const TensorTraits& real, const TensorTraits& fake) {
  check("layout", real.layout == Layout::Mkldnn ? Layout::Strided : real.layout, fake.layout);
  check("is_leaf", real.isLeaf, fake.isLeaf);
  check("is_inference", real.isInference, fake.isInference);
  check("is_parameter", real.isParameter, fake.isParameter);
  check("is_buffer", real.isBuffer, fake.isBuffer);
  check("is_persistent", real.isPersistent, fake.isPersistent);
  check("is_read_only", real.isReadOnly, fake.isReadOnly);
  check("is_copy", real.isCopy, fake.isCopy);
  if (isSparse(real.layout)) {
    check("sparse_dim", real.sparse.sparseDims, fake.sparse.sparseDims);
    check("dense_dim", real.sparse.denseDims, fake.sparse.denseDims);
    check("is_coalesced", real.sparse.isCoalesced, fake.sparse.isCoalesced);
    check("block_size", real.sparse.blockSize, fake.sparse.blockSize);
    check("index_dtype", real.sparse.indexDtype, fake.sparse.indexDtype);
  }
  if (real.layout == Layout::Jagged) {
    check("ragged_dim", real.ragged.dim, fake.ragged.dim);
    check("ragged_id", real.ragged.id, fake.ragged.id);
  }
}

template <class Inner>
std::string namesOf(const std::vector<Inner>& list) {
  std::string names;
  for (const Inner& inner : list) names += (names.empty() ? "" : ", ") + inner.name;
  return "[" + names + "]";
}

}  // namespace

std::string_view name(ViewKind kind) {
  constexpr std::string_view kNames[] = {"default", "in_custom_function", "multi_output", "no_grad", "inference"};
  return kNames[static_cast<size_t>(kind)];
}

std::string toString(const Difference& difference) {
  return fmt::format("{} is {} in the real tensor and {} in the fake", difference.field, difference.real,
                     difference.fake);
}

std::optional<Difference> compareOwnFields(const RealTensor& real, const FakeTensor& fake, CompareOptions options) {
  FieldChecker check;
  check("dtype", real.dtype, fake.dtype());
  check("device", real.device, fake.device());
  check("requires_grad", real.requiresGrad, fake.requiresGrad());
  check("is_conj", real.isConj, fake.isConj());
  check("is_neg", real.isNeg, fake.isNeg());
  checkTraits(check, real.traits, fake.traits);
  check("is_view", real.base != nullptr, fake.viewOf != nullptr);
  if (real.base) check("view_kind", real.traits.viewKind, fake.traits.viewKind);
  if (!options.skipGeometry) checkGeometry(check, real, fake);
  return std::move(check.first);
}

std::optional<Difference> firstDifference(const RealTensor& real, const FakeTensor& fake, CompareOptions options) {
  FieldChecker check{compareOwnFields(real, fake, options)};
  check("has_grad", real.grad != nullptr, fake.grad != nullptr);
  check("inner", namesOf(real.inner), namesOf(fake.inner));

  auto descend = [&](const std::string& link, const auto& realLink, const auto& fakeLink) {
    if (check.first || !realLink) return;
    check.first = firstDifference(*realLink, *fakeLink, options);
    if (check.first) check.first->field.insert(0, link + ".");
  };
  descend("_base", real.base, fake.viewOf);
  descend("grad", real.grad, fake.grad);
  for (size_t i = 0; i < std::min(real.inner.size(), fake.inner.size()); ++i)
    descend(real.inner[i].name, real.inner[i].tensor, fake.inner[i].tensor);
  return std::move(check.first);
}

}  // namespace metatrace
