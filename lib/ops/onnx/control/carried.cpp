#include "onnx/control/carried.h"

#include "metatrace/tensor/contents.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/strides.h"

namespace metatrace::onnx {

Carried::Carried(ShapeEnv& env, const Body& body, const Inferred& initial)
    : env_(env), body_(body), dtype_(DType::Bool), isSequence_(initial.container() != nullptr) {
  if (const MetaTensor* tensor = initial.tensor()) {
    dtype_ = tensor->dtype();
    for (const SymInt size : tensor->sizes()) sizes_.push_back({size});
    if (dtype_ == DType::Int64 || dtype_ == DType::Int32 || dtype_ == DType::Bool)
      for (const SymScalar& element : storedElements(*tensor)) elements_.push_back({asInt(element)});
    return;
  }
  if (!isSequence_ || initial.container()->isOptional)
    throw Unsupported("it carries an optional for a number of iterations that is not fixed");
  dtype_ = initial.container()->dtype;
  sizes_.push_back({initial.container()->length()});
  widenItems(*initial.container());
}

Inferred Carried::after(SymInt iterations) const {
  Dims sizes;
  for (const Number& size : sizes_)
    sizes.push_back(size.step ? size.initial + *size.step * iterations
                              : env_.newUnbacked({.min = 0}, "a size that a loop changes"));
  if (isSequence_)
    return exact(shareContainer(env_, {.dtype = dtype_, .runs = {{sizes[0], item_ ? item_->sizes : std::nullopt}}}));

  MetaTensor tensor = packedTensor(env_, sizes, dtype_);
  std::vector<SymScalar> elements;
  for (const Number& element : elements_) {
    const SymInt value = element.initial + *element.step * iterations;
    elements.push_back(dtype_ == DType::Bool ? SymScalar(value != 0) : SymScalar(value));
  }
  if (tensor.numel().isSameAs(elements.size())) storeElements(tensor, std::move(elements));
  return exact(std::move(tensor));
}

bool Carried::widen(Number& number, SymInt next, SymInt index) const {
  if (!number.step || env_.proves(next == number.initial + *number.step * (index + 1))) return false;
  const SymInt step = next - number.initial;
  const bool mayGrowEvenly = number.step->isSameAs(0) && !body_.isLocal(step);
  number.step = mayGrowEvenly ? std::optional(step) : std::nullopt;
  return true;
}

bool Carried::widenItems(const Container& next) {
  const std::optional<Container::Run> before = item_;
  for (const Container::Run& run : next.runs) {
    item_ = Container::Run{1, commonSizes(env_, item_.value_or(run), run)};
    if (item_->sizes)
      for (SymInt& size : *item_->sizes) size = body_.isLocal(size) ? Container::kVaries : size;
  }
  if (!before || !before->sizes) return !before && item_;
  return !item_->sizes || !areEqual(*before->sizes, *item_->sizes).isTrue();
}

bool Carried::widen(const Inferred& next, SymInt index) {
  if (isSequence_) {
    const Container* sequence = next.container();
    if (!sequence || sequence->isOptional || sequence->dtype != dtype_) throw ShapeError("its body changes a type");
    const bool itemsChange = widenItems(*sequence);
    return widen(sizes_[0], sequence->length(), index) || itemsChange;
  }
  const MetaTensor* tensor = next.tensor();
  if (!tensor || tensor->dtype() != dtype_) throw ShapeError("its body changes a type");
  if (tensor->rank() != std::ssize(sizes_))
    throw Unsupported(fmt::format("its body turns {} dimensions into {}, for a number of iterations that is not fixed",
                                  sizes_.size(), tensor->rank()));
  bool changes = false;
  for (int64_t dim = 0; dim < tensor->rank(); ++dim) changes |= widen(sizes_[dim], tensor->size(dim), index);

  const std::span<const SymScalar> elements = storedElements(*tensor);
  bool keepsElements = !changes && elements.size() == elements_.size();
  for (size_t i = 0; keepsElements && i < elements.size(); ++i) {
    changes |= widen(elements_[i], asInt(elements[i]), index);
    keepsElements = elements_[i].step.has_value();
  }
  if (keepsElements || elements_.empty()) return changes;
  elements_.clear();
  return true;
}

}  // namespace metatrace::onnx
